"""Checks on the paths that users give."""

import os
from pathlib import Path

from .errors import Error, StoreError
from .listening import FilePath


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or not (text := os.fsdecode(path)) or "\0" in text:
        raise Error(f"{path!r} is not a path")
    return Path(text)


def store_path(path: FilePath) -> Path:
    absolute = as_path(path).absolute()
    if os.fsdecode(path).endswith(os.sep) or os.path.isdir(absolute):
        raise StoreError(f"{os.fsdecode(path)!r} names a folder; a store is a file")
    if not os.path.isdir(absolute.parent):
        raise StoreError(f"the store's folder {os.fspath(absolute.parent)!r} does not exist")
    return absolute
