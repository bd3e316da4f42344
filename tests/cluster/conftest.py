import pytest

from support.site import prepared_plane


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with prepared_plane(tmp_path_factory.mktemp("control-plane")) as started:
        yield started
