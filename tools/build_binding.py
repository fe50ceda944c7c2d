"""Describes the extension module to cffi. setup.py runs it from the project's root."""

import re
from pathlib import Path

from cffi import FFI

CORE = Path("csrc")

header = (CORE / "edgesv.h").read_text(encoding="utf-8")
ffi = FFI()
ffi.cdef(re.sub(r"^#ifdef __cplusplus\n.*\n#endif$|^#.*$", "", header, flags=re.MULTILINE))
ffi.set_source(
    "edgesv._core",
    '#include "edgesv.h"',
    sources=sorted(map(str, CORE.rglob("*.c"))),
    depends=sorted(map(str, CORE.rglob("*.h"))),
    include_dirs=[str(CORE)],
    libraries=["m"],
    # -std=c11 turns fused multiply-add off. -ffast-math would break the NaN checks.
    extra_compile_args=["-std=c11", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv", "-g0"],
    py_limited_api=True,
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
)
