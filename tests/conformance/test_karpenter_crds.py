"""The runs of tests/cluster again, under Karpenter's own CRDs, which default and validate what ours let through."""

import pytest

from cluster.test_acting import *  # noqa: F403
from cluster.test_beside_karpenter import *  # noqa: F403
from support.site import prepared_plane


@pytest.fixture(scope="module")
def plane(shared, tmp_path_factory):
    with prepared_plane(tmp_path_factory.mktemp("control-plane"), shared / "data/manifests/karpenter-crds") as started:
        yield started
