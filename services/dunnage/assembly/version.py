"""Which code made a decision."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import dunnage


@cache
def code_version() -> str:
    """The release and a digest of the source: two builds from git share a release, and may decide differently."""
    sources = {
        path.relative_to(root).as_posix(): path for root in dunnage.__path__ for path in Path(root).rglob("*.py")
    }
    digest = hashlib.sha256()
    for name in sorted(sources):
        digest.update(sources[name].read_bytes())
    return f"{version('dunnage')}+{digest.hexdigest()[:10]}"
