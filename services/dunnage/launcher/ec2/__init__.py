"""EC2 as the cloud behind the launcher. All but the settings need the `ec2` extra."""

from importlib.util import find_spec

from dunnage.schema.errors import InputError


def require_extra() -> None:
    if find_spec("aiobotocore") is None or find_spec("tomli_w") is None:
        raise InputError("setting CLOUD_PROVIDER='ec2': install dunnage with its ec2 extra, as in pip install '.[ec2]'")
