"""Zeroes the unused middle of SQLite's b-tree pages.

`secure_delete` zeroes a deleted row, but not the copy that stays behind when a page is rebalanced.
VACUUM would, by writing everyone to a temporary file and the store twice over. SQLite never reads
these bytes, so a cut while they are zeroed is harmless. The layout is in sqlite.org/fileformat2.html.
"""

import os
import struct
from collections.abc import Iterable

_INTERIOR, _LEAF = (2, 5), (10, 13)
_read_header = struct.Struct(">BHHH").unpack_from


def wipe_slack(descriptor: int, page_bytes: int, roots: Iterable[object]) -> bool:
    """The caller keeps other writers out. Returns whether anything was written."""
    level, wiped = {root for root in roots if isinstance(root, int)}, False
    visited, pages, zeros = set[int](), os.fstat(descriptor).st_size // page_bytes, bytes(page_bytes)
    while level := level - visited:
        visited |= level
        numbers, level = sorted(level), set()  # in the file's order, which suits a card's read-ahead
        for offset in [(number - 1) * page_bytes for number in numbers if 1 < number <= pages]:
            page = os.pread(descriptor, page_bytes, offset)
            kind, _, count, end = _read_header(page)
            # Nearly all are clean leaves, and the time goes on them.
            if kind in _LEAF and page.endswith(zeros[8 + 2 * count : end], 0, end):
                continue
            start, end, children = _survey(page)
            level.update(children)
            if not page.startswith(zeros[start:end], start):
                os.pwrite(descriptor, zeros[start:end], offset + start)
                wiped = True
    if wiped:
        os.fsync(descriptor)
    return wiped


def _survey(page: bytes) -> tuple[int, int, list[int]]:
    """Where the slack starts and ends, and the child pages. A page that makes no sense is left alone."""
    kind, first_free, count, end = _read_header(page)
    header = 12 if kind in _INTERIOR else 8
    start = header + 2 * count
    if kind not in _INTERIOR + _LEAF or not start <= end <= len(page) or 0 < first_free < end:
        return 0, 0, []
    cells = struct.unpack_from(f">{count}H", page, header)
    if min(cells, default=end) < end:
        return 0, 0, []
    pointers = (8, *cells) if kind in _INTERIOR else ()
    return start, end, [int.from_bytes(page[at : at + 4]) for at in pointers]
