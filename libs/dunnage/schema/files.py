"""Reading a file that a user names."""

import json
import sys
from pathlib import Path

from dunnage.schema.errors import InputError
from dunnage.schema.units import MIB


def file_name(path: Path | None) -> str:
    return "stdin" if path is None else str(path)


def read_text(path: Path | None, most_bytes: int) -> str:
    """UTF-8, or the UTF-16 that PowerShell's `>` writes. None is standard input."""
    data = _read_bytes(path, most_bytes)
    try:
        # Files joined with `cat` have byte order marks in the middle too.
        return data.decode(json.detect_encoding(data)).replace("\ufeff", "")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file_name(path)}:{line}: not UTF-8 text ({error.reason}); save it as UTF-8") from None


def _read_bytes(path: Path | None, most_bytes: int) -> bytes:
    too_large = InputError(f"{file_name(path)}: larger than the limit of {most_bytes // MIB:,} MiB")
    try:
        if path is None:
            data = sys.stdin.buffer.read(most_bytes + 1)
        elif path.stat().st_size > most_bytes:
            raise too_large
        else:
            with path.open("rb") as file:
                data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"{file_name(path)}: cannot be read: {error.strerror}") from None
    if len(data) > most_bytes:
        raise too_large
    return data
