"""Zeroes the unused middle of SQLite's b-tree pages.

`secure_delete` zeroes a deleted row, but not the copy that stays behind when a page is rebalanced.
VACUUM would, by writing everyone to a temporary file and the store twice over. SQLite never reads
these bytes, so a cut while they are zeroed is harmless. The layout is in sqlite.org/fileformat2.html.
"""

import os
import struct
from collections.abc import Iterable

_INTERIOR, _LEAF = (2, 5), (10, 13)


def wipe_slack(descriptor: int, page_bytes: int, roots: Iterable[object]) -> bool:
    """The caller keeps other writers out. Returns whether anything was written."""
    waiting, wiped = [root for root in roots if isinstance(root, int)], False
    visited, pages = set(), os.fstat(descriptor).st_size // page_bytes
    while waiting:
        number = waiting.pop()
        if number in visited or not 1 < number <= pages:
            continue
        visited.add(number)
        page = os.pread(descriptor, page_bytes, offset := (number - 1) * page_bytes)
        start, end, children = _survey(page)
        waiting += children
        if page.count(0, start, end) != end - start:
            os.pwrite(descriptor, bytes(end - start), offset + start)
            wiped = True
    if wiped:
        os.fsync(descriptor)
    return wiped


def _survey(page: bytes) -> tuple[int, int, list[int]]:
    """Where the slack starts and ends, and the child pages. A page that makes no sense is left alone."""
    kind, first_free, count, end = struct.unpack_from(">BHHH", page)
    header = 12 if kind in _INTERIOR else 8
    start = header + 2 * count
    if kind not in _INTERIOR + _LEAF or not start <= end <= len(page) or 0 < first_free < end:
        return 0, 0, []
    cells = struct.unpack_from(f">{count}H", page, header)
    if min(cells, default=end) < end:
        return 0, 0, []
    pointers = (8, *cells) if kind in _INTERIOR else ()
    return start, end, [int.from_bytes(page[at : at + 4]) for at in pointers]
