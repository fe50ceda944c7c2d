"""Describes the extension module to cffi. setup.py runs it from the project's root."""

import os
import re
from pathlib import Path

from cffi import FFI

CORE = Path("csrc")
# tools/crossbuild.py has compiled the library already, by the board's profile.
LIBRARY = os.environ.get("EDGESV_LIBRARY")

names = re.findall(r'#include "(.+)"', (CORE / "edgesv.h").read_text(encoding="utf-8"))
header = "".join((CORE / name).read_text(encoding="utf-8") for name in names)
flags = (CORE / "compile_flags.txt").read_text(encoding="utf-8").split()
ffi = FFI()
ffi.cdef(re.sub(r"^#ifdef __cplusplus\n.*\n#endif$|^#.*$", "", header, flags=re.MULTILINE))
ffi.set_source(
    "edgesv._core",
    '#include "edgesv.h"',
    sources=[] if LIBRARY else sorted(map(str, CORE.rglob("*.c"))),
    extra_objects=[LIBRARY] if LIBRARY else [],
    depends=sorted(map(str, CORE.rglob("*.h"))),
    include_dirs=[str(CORE)],
    libraries=["m"],
    # The code that cffi writes is not ours to keep free of warnings.
    extra_compile_args=[*(flag for flag in flags if not flag.startswith("-W")), "-g0"],
    # cffi sets Py_LIMITED_API itself. At 3.13's level, Python.h would lack headers that cffi 1.17 counts on.
    py_limited_api=True,
)
