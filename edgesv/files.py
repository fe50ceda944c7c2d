"""Users' paths, and files that are replaced in one step: a power cut leaves the old or the new."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import Error, StoreError

type FilePath = str | os.PathLike[str]

_MAX_TEXT_BYTES = 1 << 20


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or not (text := os.fsdecode(path)) or "\0" in text:
        raise Error(f"{path!r} is not a path")
    return Path(text)


def file_path(path: FilePath, error: type[Error]) -> Path:
    """Path would drop a final slash, and write a file where a folder was meant."""
    if os.path.isdir(file := as_path(path)) or os.fsdecode(path).endswith(os.sep):
        raise error(f"{os.fsdecode(path)!r} names a folder; give a file name")
    return file


def store_path(path: FilePath) -> Path:
    absolute = file_path(path, StoreError).absolute()
    try:
        os.stat(f"{absolute.parent}/.")  # noqa: PTH116 (Path drops the dot, which enters the folder)
    except OSError as error:
        cause = "does not exist" if error.errno == errno.ENOENT else f"cannot be entered: {error.strerror}"
        raise StoreError(f"the store's folder {os.fspath(absolute.parent)!r} {cause}") from None
    return absolute


def read_text(path: FilePath, most_bytes: int = _MAX_TEXT_BYTES) -> str:
    try:
        with Path(path).open("rb") as file:
            data = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise Error(f"{os.fspath(path)!r} is too large: the limit is {most_bytes >> 20} MiB")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{os.fspath(path)!r} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {os.fspath(path)!r}: {getattr(error, 'strerror', error)}") from None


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
