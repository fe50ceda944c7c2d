"""The program: its output and its exit status."""

import gc
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from ..errors import Error
from .result import EXIT_STATUS, Result

_ERROR = EXIT_STATUS["error"]
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        from .arguments import parse

        args = parse(sys.argv[1:] if arguments is None else arguments)
        result: Result = args.action(args)
        if result.text is not None:
            print(json.dumps(result.data) if args.json else result.text, flush=True)
    except (Error, OSError) as error:
        print(f"edgesv: {error}", file=sys.stderr)
        return _ERROR
    except Exception as bug:
        sys.excepthook(type(bug), bug, bug.__traceback__)
        return _ERROR
    return result.status


def run() -> NoReturn:
    """`main`, in a process of its own. Whatever goes wrong, its status is not Python's or a library's own
    for a crash: that is 1, which a caller would read as a rejection."""
    status = _ERROR
    try:
        _fix_exit_status(status)
        _set_up_streams()
        # Nothing here gains from them, and each would spin for longer than a verification takes.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Modules live until the exit, so searching them for garbage only delays the answer.
        gc.disable()
        import_module(".arguments", __package__)
        gc.freeze()
        gc.enable()
        status = main()
        gc.freeze()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BaseException as ending:
        if isinstance(ending, SystemExit) and ending.code in (0, _ERROR):  # argparse's help, or its refusal
            status = int(ending.code)
        else:
            sys.excepthook(type(ending), ending, ending.__traceback__)
    finally:
        with suppress(Exception):
            _drop_unwritable_output()
        with suppress(Exception):
            _fix_exit_status(status)
        sys.exit(status)


def _fix_exit_status(status: int) -> None:
    """The last call holds, whatever C's `exit` is given. NumPy's OpenBLAS gives it 1 when memory runs out."""
    import ctypes  # NumPy loads it anyway

    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(status), None)


def _discard_writes(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _drop_unwritable_output() -> None:
    """Or Python would try again at the exit, and complain."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        _discard_writes(sys.stdout.fileno())


def _set_up_streams() -> None:
    if sys.stdout:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    else:  # closed, so the next file to be opened would take its number and its lines
        _discard_writes(1)
    if sys.stderr:
        # The MP3 decoder prints its own notes on descriptor 2. Python keeps the real one.
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        _discard_writes(2)
