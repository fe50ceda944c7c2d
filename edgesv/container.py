"""The file layout that models and exports share: a checksummed list of tagged parts. The core reads it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .binding import Bytes, aligned_bytes, ffi, lib
from .errors import Error

Part = bytes | bytearray | memoryview

_HEADER_BYTES = ffi.sizeof("esv_file_header")


class Kind(NamedTuple):
    noun: str
    magic: bytes
    max_bytes: int
    error: type[Error]


class Container:
    """A file's bytes, checked. `source` names it in messages."""

    def __init__(self, data: Bytes, kind: Kind, source: str) -> None:
        self._data, self.source = data, source
        self.pointer: Any = ffi.from_buffer(data)
        _check_header(data[:_HEADER_BYTES].tobytes(), len(data), kind, source)
        if lib.esv_file_check(self.pointer, len(data), kind.magic):
            raise kind.error(f"{source} is cut off or damaged")

    @classmethod
    def parse(cls, data: bytes, kind: Kind, source: str) -> "Container":
        aligned = aligned_bytes(len(data))
        aligned[:] = np.frombuffer(data, np.uint8)
        return cls(aligned, kind, source)

    @classmethod
    def load(cls, path: Path, kind: Kind) -> "Container":
        source = repr(os.fspath(path))
        try:
            if path.exists() and not path.is_file():  # opening a pipe would wait for ever
                raise kind.error(f"cannot read the {kind.noun} {source}: it is not a regular file")
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                _check_header(file.read(_HEADER_BYTES), size, kind, source)
                file.seek(0)
                data = aligned_bytes(size)
                return cls(data[: file.readinto(data.data)], kind, source)
        except OSError as error:
            raise kind.error(f"cannot read the {kind.noun} {source}: {error.strerror}") from None
        except MemoryError:
            raise kind.error(f"the {kind.noun} {source} does not fit in memory") from None

    def part(self, tag: str) -> Bytes:
        """A view of it, which is empty if there is no such part."""
        size = ffi.new("size_t *")
        found = lib.esv_file_part(self.pointer, tag.encode(), size)
        start = ffi.cast("char *", found) - self.pointer if found else 0
        return self._data[start : start + size[0]]


def _check_header(header: bytes, size: int, kind: Kind, source: str) -> None:
    claimed = ffi.new("uint64_t *")
    status = lib.esv_file_size(header, len(header), kind.magic, claimed)
    if status == lib.ESV_NEWER:
        raise kind.error(f"{source} has a later format than {lib.ESV_FILE_VERSION}, and needs a newer edgesv")
    if not header.startswith(kind.magic):
        raise kind.error(f"{source} is not an edgesv {kind.noun}")
    if status or claimed[0] != size:
        raise kind.error(f"{source} is cut off or damaged")
    if size > kind.max_bytes:
        raise kind.error(f"{source} is larger than the limit of {kind.max_bytes >> 20} MiB")


def pack(kind: Kind, parts: Mapping[str, Part]) -> bytearray:
    """Empty parts are left out."""
    present = {tag: part for tag, part in parts.items() if len(part)}
    entries = ffi.new("esv_file_entry[]", len(present))
    data = bytearray(_HEADER_BYTES + ffi.sizeof(entries))
    for entry, (tag, part) in zip(entries, present.items(), strict=True):
        data += bytes(-len(data) % lib.ESV_FILE_ALIGNMENT)
        entry.tag, entry.start = tag.encode(), len(data)
        data += part
        entry.size = len(data) - entry.start
    data += bytes(-len(data) % lib.ESV_FILE_ALIGNMENT)
    data[_HEADER_BYTES : _HEADER_BYTES + ffi.sizeof(entries)] = ffi.buffer(entries)
    header = ffi.new("esv_file_header *", [kind.magic, lib.ESV_FILE_VERSION, len(present), len(data)])
    header.checksum[0] = len(present)
    lib.esv_checksum(ffi.from_buffer(data) + _HEADER_BYTES, len(data) - _HEADER_BYTES, header.checksum)
    data[:_HEADER_BYTES] = ffi.buffer(header)
    return data
