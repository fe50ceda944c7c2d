"""Checks on the paths that users give."""

import errno
import os
from pathlib import Path

from .errors import Error, StoreError
from .listening import FilePath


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
