"""The file layout that models and exports share: a checksummed list of tagged parts. The core checks it."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..errors import Error
from ..native.binding import Bytes, aligned_bytes, ffi, lib
from .database import file_header

type Part = bytes | bytearray | memoryview
# What using a part can raise when its checksum is right and its contents are not.
MALFORMED = Error, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError

VERSION: int = lib.ESV_FILE_VERSION

_HEADER_BYTES = ffi.sizeof("esv_file_header")
_BLOCK_BYTES = 1 << 18


class Kind(NamedTuple):
    noun: str
    magic: bytes
    max_bytes: int
    error: type[Error]

    def damaged(self, source: str) -> Error:
        return self.error(f"{source} is cut off or damaged")


class Container:
    """A file in memory, checked, for the core to use in place. `source` names it in messages."""

    def __init__(self, data: Bytes, kind: Kind, source: str) -> None:
        self._data, self.source = data, source
        self.pointer: Any = ffi.from_buffer(data)
        _check_header(data[:_HEADER_BYTES].tobytes(), len(data), kind, source)
        if lib.esv_file_check(self.pointer, len(data), kind.magic):
            raise kind.damaged(source)
        self._places = _places(self.pointer)

    @classmethod
    def parse(cls, data: Part, kind: Kind, source: str) -> "Container":
        aligned = aligned_bytes(len(data))
        aligned[:] = np.frombuffer(data, np.uint8)
        return cls(aligned, kind, source)

    @classmethod
    def load(cls, path: Path, kind: Kind) -> "Container":
        with _reading(kind, source := repr(os.fspath(path))), _open(path, kind, source) as file:
            data = aligned_bytes(_checked_size(file, kind, source))
            return cls(data[: file.readinto(data.data)], kind, source)

    def part(self, tag: str) -> Bytes:
        """A view of it, which is empty if there is no such part."""
        place = self._places.get(tag, range(0))
        return self._data[place.start : place.stop]


class Archive:
    """A file that stays on disk, checked, and read a piece at a time."""

    def __init__(self, path: Path, kind: Kind) -> None:
        self._kind, self.source = kind, repr(os.fspath(path))
        with _reading(kind, self.source):
            self._file = file = _open(path, kind, self.source)
            try:
                self._written_at = os.fstat(file.fileno()).st_mtime_ns
                size, head = _checked_size(file, kind, self.source), aligned_bytes(lib.ESV_FILE_HEAD)
                file.readinto(head.data)
                header = ffi.from_buffer("esv_file_header *", head)
                if lib.esv_file_check_head(header, size, _checksum(file, header.parts)):
                    raise kind.damaged(self.source)
            except BaseException:
                file.close()
                raise
        self.version: int = header.version
        self.places = _places(header)

    def close(self) -> None:
        self._file.close()

    def size(self, tag: str) -> int:
        return len(self.places.get(tag, ()))

    def part(self, tag: str, start: int = 0, size: int | None = None) -> bytes:
        """All of it, or what it has of a stretch. It is empty if there is no such part."""
        place = self.places.get(tag, range(0))[start:][:size]
        with _reading(self._kind, self.source):
            data = os.pread(self._file.fileno(), len(place), place.start)
            if len(data) < len(place) or os.fstat(self._file.fileno()).st_mtime_ns != self._written_at:
                raise self._kind.error(f"{self.source} changed while it was being read")
        return data


def check_target(path: Path, kind: Kind) -> None:
    """A mistyped name must not destroy a file of another kind."""
    if (old := file_header(path)) and not old.startswith(kind.magic):
        raise kind.error(f"{os.fspath(path)!r} exists and is not an edgesv {kind.noun}; choose another name")


def write(
    file: BinaryIO, kind: Kind, parts: Mapping[str, Part | Iterator[Part]], version: int = VERSION
) -> None:
    """Into an empty file that can be read too. A part may come in pieces. Empty ones are left out."""
    present = {tag: part for tag, part in parts.items() if part}
    file.write(bytes(_HEADER_BYTES + len(present) * ffi.sizeof("esv_file_entry")))
    entries = []
    for tag, part in present.items():
        start = _pad(file)
        pieces: Iterable[Part] = part if isinstance(part, Iterator) else [part]
        if size := sum(map(file.write, pieces)):
            entries.append((tag.encode("latin-1"), start, size))
    size = _pad(file)
    if size > kind.max_bytes:
        raise _too_large(kind, f"the {kind.noun}")
    file.seek(_HEADER_BYTES)
    file.write(ffi.buffer(ffi.new("esv_file_entry[]", entries)))
    fields = kind.magic, version, len(entries), size, list(_checksum(file, len(entries)))
    file.seek(0)
    file.write(ffi.buffer(ffi.new("esv_file_header *", fields)))


def pack(kind: Kind, parts: Mapping[str, Part], version: int = VERSION) -> bytes:
    write(file := io.BytesIO(), kind, parts, version)
    return file.getvalue()


@contextmanager
def _reading(kind: Kind, source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind.error(f"cannot read the {kind.noun} {source}: {error.strerror}") from None
    except MemoryError:
        raise kind.error(f"the {kind.noun} {source} does not fit in memory") from None


def _open(path: Path, kind: Kind, source: str) -> io.BufferedReader:
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise kind.error(f"cannot read the {kind.noun} {source}: it is not a regular file")
    return path.open("rb")


def _checked_size(file: BinaryIO, kind: Kind, source: str) -> int:
    size = os.fstat(file.fileno()).st_size
    _check_header(os.pread(file.fileno(), _HEADER_BYTES, 0), size, kind, source)
    return size


def _check_header(header: bytes, size: int, kind: Kind, source: str) -> None:
    claimed = ffi.new("uint64_t *")
    status = lib.esv_file_size(header, len(header), kind.magic, claimed)
    if status == lib.ESV_NEWER:
        raise kind.error(f"{source} has a later format than {VERSION}, and needs a newer edgesv")
    if not header.startswith(kind.magic):
        raise kind.error(f"{source} is not an edgesv {kind.noun}")
    if status or claimed[0] != size:
        raise kind.damaged(source)
    if size > kind.max_bytes:
        raise _too_large(kind, source)


def _too_large(kind: Kind, source: str) -> Error:
    return kind.error(f"{source} is larger than the limit of {kind.max_bytes >> 20} MiB")


def _checksum(file: BinaryIO, parts: int) -> Any:
    checksum = ffi.new("uint64_t[2]", [parts, 0])
    file.seek(_HEADER_BYTES)
    while block := file.read(_BLOCK_BYTES):
        lib.esv_checksum(block, len(block), checksum)
    return checksum


def _places(head: Any) -> dict[str, range]:
    """Of a checked file. Where a tag repeats, the first counts, as in the core."""
    header = ffi.cast("esv_file_header *", head)
    entries = list(ffi.cast("esv_file_entry *", header + 1)[0 : header.parts])
    return {
        ffi.string(entry.tag).decode("latin-1"): range(entry.start, entry.start + entry.size)
        for entry in reversed(entries)
    }


def _pad(file: BinaryIO) -> int:
    """Returns the position after it."""
    file.write(bytes(-file.tell() % lib.ESV_FILE_ALIGNMENT))
    return file.tell()
