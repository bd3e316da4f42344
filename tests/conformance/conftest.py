import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data that `make conformance SHARED=...` names."""
    folder = Path(os.environ["SHARED"]).resolve()
    assert (folder / "data").is_dir(), f"{folder} has no data/ folder; pass SHARED=PATH to make"
    return folder
