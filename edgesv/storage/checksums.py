"""The checksum that each row of a store has."""

import zlib


def row_checksum(owner: object, key: object, data: bytes | memoryview) -> int:
    """Covers the key too, so that damage cannot hand one person's voice to another."""
    # The high bit gives every checksum one width in SQLite, which then updates a row in place.
    return 1 << 32 | zlib.crc32(data, zlib.crc32(f"{owner}\0{key}".encode()))


def is_intact(owner: object, key: object, checksum: object, data: object) -> bool:
    return isinstance(owner, str) and isinstance(data, bytes) and checksum == row_checksum(owner, key, data)
