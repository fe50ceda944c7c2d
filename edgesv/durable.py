"""Replaces a file in one step, so that a failure or a power cut leaves the old one or the new."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import Error


@contextmanager
def replacing(path: Path, error: type[Error], mode: int = 0o600) -> Iterator[Path]:
    """Gives an empty draft to fill."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".edgesv-draft-{os.urandom(6).hex()}"
    try:
        if target.exists() and not target.is_file():
            raise error(f"{os.fspath(path)!r} is not a regular file")
        draft.touch(mode, exist_ok=False)
        with suppress(OSError):  # root must not take a service's file away
            os.chown(draft, (old := target.stat()).st_uid, old.st_gid)
        yield draft
        _sync(draft)
        draft.replace(target)
        _sync(target.parent)
    except OSError as cause:
        raise error(f"cannot write {os.fspath(path)!r}: {cause.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def folder_lock(path: Path, error: type[Error]) -> Iterator[None]:
    """For whoever would create `path`, so that one cannot replace another's."""
    with ExitStack() as stack:
        try:
            stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        except OSError as cause:
            raise error(f"cannot write {os.fspath(path)!r}: {cause.strerror}") from None
        yield


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
