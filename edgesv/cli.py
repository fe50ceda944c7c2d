"""The program: its output and its exit status."""

import gc
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .errors import Error
from .result import EXIT_STATUS, Result

_ERROR = EXIT_STATUS["error"]
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    from .arguments import parse

    try:
        args = parse(sys.argv[1:] if arguments is None else arguments)
        result: Result = args.action(args)
        if result.text is not None:
            print(json.dumps(result.data) if args.json else result.text, flush=True)
    except (Error, OSError) as error:
        print(f"edgesv: {error}", file=sys.stderr)
        return _ERROR
    return result.status


def run() -> NoReturn:
    """`main`, in a process of its own."""
    _set_up_streams()
    try:
        # Modules live until the exit, so searching them for garbage only delays the answer.
        gc.disable()
        import_module(".arguments", __package__)
        gc.freeze()
        gc.enable()
        status = main()
        gc.freeze()
        sys.exit(status)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as bug:
        # Python's own status for a crash is 1, which a caller would read as a rejection.
        sys.excepthook(type(bug), bug, bug.__traceback__)
        sys.exit(_ERROR)
    finally:
        _drop_unwritable_output()


def _discard_writes(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _drop_unwritable_output() -> None:
    """Or Python would try again at the exit, complain, and put its own status in place of ours."""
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
