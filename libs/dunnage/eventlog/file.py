"""The log as a file of JSON Lines, as `dunnage events` prints it."""

import io
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from dunnage.schema.codec import MALFORMED, Envelope, decode, encode
from dunnage.schema.errors import InputError
from dunnage.schema.events import AnyEvent

_logger = logging.getLogger(__name__)

# An event is under 512 KiB, but a trimmed log starts with a line that holds a snapshot.
LONGEST_LINE = 256 * 2**20


def write_log(path: Path, events: Iterable[AnyEvent]) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(encode(event) + b"\n" for event in events)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None


def read_log(path: Path) -> Iterator[AnyEvent]:
    return LogFile(path).read(decode)


class LogFile:
    def __init__(self, path: Path, name: str = "") -> None:
        """`name` is what messages call it, if not its path."""
        self.torn = False  # known once it has been read to its end
        self._path, self.name = path, name or str(path)

    def read(self, decode: Callable[[str], Envelope]) -> Iterator[Envelope]:
        seq = 0
        lines = self._lines()
        for number, line in lines:
            try:
                event = decode(line)
            except InputError as error:
                raise self._fault(number, str(error)) from None
            except MALFORMED as error:
                broken_off = not isinstance(error, msgspec.ValidationError) and (seq > 0 or line.startswith('{"id"'))
                if broken_off and next(lines, None) is None:
                    return self._pass_over_torn(number)
                raise self._fault(number, f"not an event: {error}") from None
            if event.seq < 1:
                raise self._fault(number, "the event has no seq; a log file is what `dunnage events` prints")
            if event.seq < seq:
                raise self._fault(number, f"seq {event.seq} comes after seq {seq}: the lines are out of order")
            seq = event.seq
            yield event
        return None

    def _lines(self) -> Iterator[tuple[int, str]]:
        try:
            with self._path.open("rb") as file:
                text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="surrogateescape")
                for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE), ""), 1):
                    if len(line) == LONGEST_LINE:
                        raise self._fault(number, f"longer than {LONGEST_LINE // 2**20} MiB")
                    if not line.isspace():
                        yield number, line
        except OSError as error:
            raise InputError(f"{self.name}: cannot read: {error.strerror}") from None
        except UnicodeError as error:
            raise InputError(f"{self.name}: cannot read: {error}") from None

    def _pass_over_torn(self, number: int) -> None:
        if not self.torn:
            _logger.warning("warning: %s: line %d, the last, is torn and was left out", self.name, number)
        self.torn = True

    def _fault(self, number: int, cause: str) -> InputError:
        return InputError(f"{self.name}: line {number}: {cause}")
