"""A ledger as a file of JSON Lines.

A header comes first, and the base checkpoint if the ledger is compacted. Then the records, byte for
byte, so that their ids and their chain still hold; then any user data, and the refusals. The last
line says where the records end, and seals the lines that are not records.
"""

import asyncio
import contextlib
import hashlib
import io
import json
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from moorage.domain.errors import Invalid
from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.domain.times import CellTime
from moorage.messages.checkpoints import CheckpointHeader, ListedCheckpoint, PartName
from moorage.messages.history import Refusal
from moorage.messages.records import Compacted, Record, UnreadableLedger, decode_record
from moorage.messages.reports import CloudInit
from moorage.replay.seeking import time_settings_of

FORMAT = 1
FORMAT_WITH_BASE = 2
"""So that release 0.1 asks to be upgraded, and does not take the file for damaged."""

_LONGEST_LINE = 2 * MAX_MESSAGE_BYTES
_LINES_A_TURN = 1000
_RECORD_START = b'{"id":'


class _Line(Struct, frozen=True, tag_field="line"):
    pass


class Header(_Line, frozen=True, tag="moorage-export", omit_defaults=True):
    format: int
    code: str
    time: datetime
    is_archive: bool = False


class Base(_Line, frozen=True, tag="base"):
    header: CheckpointHeader


class BasePage(_Line, frozen=True, tag="base-page"):
    part: str
    data: bytes


class UserData(_Line, frozen=True, tag="user-data"):
    digest: str
    content: CloudInit


class Refused(_Line, frozen=True, tag="refusal"):
    refusal: Refusal


class End(_Line, frozen=True, tag="end"):
    seq: int
    id: str
    sha256: str
    """Of the lines before it that are not records, without their line ends."""


Line = Header | Base | BasePage | UserData | Refused | End

_lines: msgspec.json.Decoder[Line] = msgspec.json.Decoder(Line)


class ExportWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._seal = hashlib.sha256()

    def record(self, data: bytes) -> None:
        self._file.write(data + b"\n")

    def line(self, line: Line) -> None:
        data = msgspec.json.encode(line)
        self._seal.update(data)
        self._file.write(data + b"\n")

    def end(self, seq: int, id: str) -> None:
        self.line(End(seq, id, self._seal.hexdigest()))


class Export:
    """Reads an export as often as asked, a line at a time, and checks all that it hands out."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self.name = name

    async def records(self, after: int = 0) -> AsyncIterator[Record]:
        for count, (record, _) in enumerate(self._beyond(after), 1):
            if isinstance(record, Record):
                yield record
            if not count % _LINES_A_TURN:
                await asyncio.sleep(0)  # So that it can be cancelled.

    async def refusals(self) -> AsyncIterator[Refusal]:
        for line in self._beside_the_records():
            if isinstance(line, Refused):
                yield line.refusal

    async def time(self) -> CellTime:
        """With no cell to ask, the present is this machine's."""
        return CellTime(datetime.now(UTC), await time_settings_of(self))

    async def checkpoints(self, about: str | None = None) -> list[ListedCheckpoint]:
        return [ListedCheckpoint(each.header) for each in self._opening() if isinstance(each, Base)]

    async def checkpoint_part(self, header: CheckpointHeader, name: PartName) -> bytes:
        pages = (each for each in self._opening() if isinstance(each, BasePage))
        try:
            return header.joined(name, [page.data for page in pages if page.part == name])
        except UnreadableLedger as error:
            raise self._at(2, error.message) from error

    def stored(self, after: int = 0) -> Iterator[bytes]:
        return (data for each, data in self._beyond(after) if isinstance(each, Record))

    def user_data(self) -> Iterator[UserData]:
        return (line for line in self._beside_the_records() if isinstance(line, UserData))

    def header(self) -> Header | None:
        line = _decode_line(next(self._numbered_lines(), (1, b""))[1])
        return line if isinstance(line, Header) else None

    def end(self) -> End:
        return next(line for line in self._beside_the_records() if isinstance(line, End))

    def _opening(self) -> Iterator[Record | Line]:
        lines = (each for each, _ in self._read(0))
        return takewhile(lambda each: isinstance(each, Base | BasePage), lines)

    def _start(self) -> int:
        base = next(self._opening(), None)
        return base.header.seq if isinstance(base, Base) else 0

    def _beyond(self, after: int) -> Iterator[tuple[Record | Line, bytes]]:
        if after < (start := self._start()):
            raise Compacted.before(start + 1)
        return self._read(after)

    def _beside_the_records(self) -> Iterator[Record | Line]:
        return (each for each, _ in self._read(sys.maxsize))

    def _read(self, after: int) -> Iterator[tuple[Record | Line, bytes]]:
        """The records up to `after` are only counted."""
        seal, number, seq, last_id, ended = hashlib.sha256(), 0, 0, "", False
        lines = self._numbered_lines()
        seal.update(self._header(lines))
        for number, data in lines:
            try:
                if ended:
                    raise UnreadableLedger("this comes after the export's end line")
                if data.startswith(_RECORD_START):
                    if (seq := seq + 1) <= after:
                        last_id = ""
                        continue
                    record = decode_record(data, seq)
                    if record.previous != last_id and (last_id or seq == 1):
                        raise UnreadableLedger(f"record {seq} does not follow the one before it")
                    last_id = record.id
                    yield record, data
                    continue
                line = _decode_line(data)
                if isinstance(line, Base):
                    if seq:
                        raise UnreadableLedger("a base must come before all records")
                    seq, last_id = line.header.seq, line.header.id
                elif isinstance(line, End):
                    _check_end(line, seq, last_id, seal.hexdigest())
                    ended = True
                seal.update(data)
                yield line, data
            except UnreadableLedger as error:
                is_cut = not ended and not _is_json(data) and next(lines, None) is None
                raise self._at(number, _cut_short(seq) if is_cut else error.message) from error
        if not ended:
            raise self._at(number or 1, _cut_short(seq))

    def _header(self, lines: Iterator[tuple[int, bytes]]) -> bytes:
        number, data = next(lines, (1, b""))
        try:
            header = msgspec.json.decode(data, type=dict[str, object])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            header = {}
        if header.get("line") != Header.__struct_config__.tag:
            cause = "it has no header" if data else "it is empty"
            cause = "it is compressed; unpack it" if data.startswith(b"\x1f\x8b") else cause
            raise self._at(number, f"this is not what `moorage ledger export` writes: {cause}")
        if header.get("format") not in (FORMAT, FORMAT_WITH_BASE):
            raise self._at(
                number,
                f"the export has format {header.get('format')}, and this release reads format "
                f"{FORMAT_WITH_BASE}; upgrade to Moorage {header.get('code')}, which wrote it",
            )
        return data

    def _numbered_lines(self) -> Iterator[tuple[int, bytes]]:
        """One reading at a time: they share the file's position."""
        self._file.seek(0)
        for number, line in enumerate(iter(partial(self._file.readline, _LONGEST_LINE), b""), 1):
            if data := line.strip():
                yield number, data

    def _at(self, number: int, cause: str) -> Invalid:
        return Invalid(f"{self.name}, line {number}: {cause}", line=number)


@contextlib.contextmanager
def open_export(path: Path) -> Iterator[Export]:
    """`-` is standard input."""
    name = "standard input" if str(path) == "-" else str(path)
    with contextlib.ExitStack() as exits:
        try:
            file = sys.stdin.buffer if str(path) == "-" else exits.enter_context(path.open("rb"))
            if not file.seekable():
                pipe, file = file, exits.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            file.seek(0)
            # Records are checked as bytes, so undo what PowerShell or an editor did to them.
            if (encoding := json.detect_encoding(file.read(4))) != "utf-8":
                file.seek(0)
                text = io.TextIOWrapper(file, encoding, errors="replace")
                file = exits.enter_context(tempfile.TemporaryFile())
                file.writelines(map(str.encode, iter(partial(text.read, _LONGEST_LINE), "")))
        except OSError as error:
            raise Invalid(f"cannot read {name}: {error.strerror or error}") from error
        yield Export(file, name)


def header_of(path: Path) -> Header | None:
    """Nothing, unless the file starts as an export does."""
    with contextlib.suppress(OSError, Invalid, UnreadableLedger):
        if path.is_file():
            with open_export(path) as export:
                return export.header()
    return None


def is_archive(path: Path) -> bool:
    """Whether compaction wrote the file, which may then be the only copy of its records."""
    return (header := header_of(path)) is not None and header.is_archive


def _decode_line(data: bytes) -> Line:
    try:
        return _lines.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableLedger(
            f"this is neither a record as the ledger stored it nor any other line of an export "
            f"({error}): it was edited or damaged"
        ) from error


def _check_end(end: End, seq: int, last_id: str, seal: str) -> None:
    if end.seq != seq or not seq:
        raise UnreadableLedger(f"the export should end after record {end.seq}, and has {seq}")
    if last_id and end.id != last_id:
        raise UnreadableLedger(f"record {seq} is not the one that was exported: it was edited")
    if end.sha256 != seal:
        raise UnreadableLedger("the header, user data or refusals before this line were edited")


def _cut_short(seq: int) -> str:
    return f"the export is cut short, at or after record {seq}: it has no end line"


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True
