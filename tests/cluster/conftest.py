import pytest

from support.ec2 import account, aws  # noqa: F401
from support.site import prepared_plane, site  # noqa: F401


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with prepared_plane(tmp_path_factory.mktemp("control-plane")) as started:
        yield started
