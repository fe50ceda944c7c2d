"""The deepest stack that the library can reach, from the call graphs of GCC's -fcallgraph-info=su."""

import re
from collections import defaultdict
from functools import cache

from emulation.boards import BuildError

_FRAME = re.compile(r'node: \{ title: "([^"]+)" label: "[^"]*?(\d+) bytes \(([\w,]+)\)')
_CALL = re.compile(r'edge: \{ sourcename: "([^"]+)" targetname: "([^"]+)"')


def stack_depth(graphs):
    """A call through a pointer counts as the deepest kernel. libc's and libm's own frames are unknown."""
    text = "".join(path.read_text() for path in graphs)
    frames, calls = {}, defaultdict(set)
    for function, size, kind in _FRAME.findall(text):
        if kind == "dynamic":
            raise BuildError(f"the stack frame of {function} has no bound")
        frames[function] = int(size)
    for caller, callee in _CALL.findall(text):
        calls[caller].add(callee)
    calls["__indirect_call"] = {function for function in frames if "/kernels/" in function}
    if not calls["__indirect_call"]:
        raise BuildError("the compiler's call graphs name no kernel")

    @cache
    def depth(function):
        return frames.get(function, 0) + max(map(depth, calls[function]), default=0)

    try:
        return max(map(depth, frames))
    except RecursionError:
        raise BuildError("the library recurses, so its stack has no bound") from None
