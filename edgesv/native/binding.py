"""The one module that imports the extension, with what every wrapper of it needs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import ffi as ffi
from .._core import lib as lib
from ..errors import Error

type Floats = NDArray[np.float32]
type Doubles = NDArray[np.float64]
type Bytes = NDArray[np.uint8]

KERNELS: dict[str, int] = {
    ffi.string(name).decode(): kernel
    for kernel in range(lib.ESV_KERNEL_COUNT)
    if (name := lib.esv_kernel_name(kernel))
}
BEST_KERNEL: str = ffi.string(lib.esv_kernel_name(lib.esv_best_kernel())).decode()

# By their numbers in the core.
REASONS = [ffi.string(lib.esv_reason_text(number)).decode() or None for number in range(lib.ESV_ERROR + 1)]

_CACHE_LINE = 64
_allocate = ffi.new_allocator(should_clear_after_alloc=False)


def check(status: int, subject: str, error: type[Error] = Error) -> None:
    if status != lib.ESV_OK:
        raise error(f"{subject}: {ffi.string(lib.esv_status_text(status)).decode()}")


def _to_cache_line(pointer: Any) -> int:
    return -int(ffi.cast("uintptr_t", pointer)) % _CACHE_LINE


class Memory:
    """Bytes for the core, aligned to a cache line. `pointer` is valid while this object lives."""

    __slots__ = ("_block", "pointer", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self._block = _allocate("char[]", size + _CACHE_LINE)
        self.pointer = ffi.cast("void *", self._block + _to_cache_line(self._block))


def aligned_bytes(size: int) -> Bytes:
    """Uninitialised, and aligned like a Memory."""
    block = np.empty(size + _CACHE_LINE, np.uint8)
    return block[_to_cache_line(ffi.from_buffer(block)) :][:size]


def floats(array: Floats, size: int) -> Any:
    """C trusts a length, so each array is checked against it."""
    if array.dtype != np.float32 or array.size != size:
        raise Error(f"expected {size} float32 values, not {array.size} of {array.dtype}")
    return ffi.from_buffer("float[]", array)


def doubles(array: Doubles, size: int) -> Any:
    if array.dtype != np.float64 or array.size != size:
        raise Error(f"expected {size} float64 values, not {array.size} of {array.dtype}")
    return ffi.from_buffer("double[]", array)
