"""Reading a file that a user names."""

import json
import sys
from contextlib import nullcontext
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


def _read_bytes(path: Path | None, most_bytes: int) -> bytearray:
    data = bytearray()
    try:
        size = 0 if path is None else path.stat().st_size
        with nullcontext(sys.stdin.buffer) if path is None else path.open("rb") as file:
            # A pipe has no size to go by.
            while max(size, len(data)) <= most_bytes and (chunk := file.read(MIB)):
                data += chunk
    except OSError as error:
        raise InputError(f"{file_name(path)}: cannot be read: {error.strerror}") from None
    if max(size, len(data)) > most_bytes:
        raise InputError(f"{file_name(path)}: larger than the limit of {most_bytes // MIB:,} MiB")
    return data
