"""One SQLite file: transactions that are on flash when they end, and errors that say what to do."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from ..errors import DamageError, HeldError, StoreError
from .slack import wipe_slack

_OLDEST_SQLITE = 3, 24  # for ON CONFLICT DO UPDATE
_BUSY_SECONDS = 10
_PRAGMAS = (
    "page_size = 1024",  # a commit writes each page that it touches twice, and most change a few bytes
    "synchronous = EXTRA",  # it also syncs the folder, without which a power cut can undo a commit
    "secure_delete = ON",
    "temp_store = MEMORY",  # or voiceprints would spill into /tmp
    "cell_size_check = ON",  # with the next two, what SQLite advises for a file that may have been altered
    "trusted_schema = OFF",
    "mmap_size = 0",
    "cache_size = 48",  # pages. Records are read once, and cached above this layer
    "cache_spill = 2000",  # a spill costs a sync and locks readers out
)
# Our statements are fixed, so one that fails to compile or breaks a constraint has met a damaged schema.
_DAMAGE = {"CORRUPT", "ERROR", "CONSTRAINT", "MISMATCH", "TOOBIG"}
_CAUSES = {
    "CANTOPEN": "it or its journal cannot be opened; check the permissions and the free space",
    "FULL": "the disk is full",
    "IOERR": "the disk gave an I/O error",
    "READONLY": "it is read-only",
    "SQLITE_READONLY_ROLLBACK": "it is read-only, and a write that was cut short must first be undone",
}
_file_locks: dict[tuple[int, int], threading.RLock] = {}


def file_lock(file: os.stat_result) -> threading.RLock:
    """Closing any descriptor of a file drops all of this process's locks on it, SQLite's included.
    So transactions hold this, and so does whoever opens the file directly."""
    return _file_locks.setdefault((file.st_dev, file.st_ino), threading.RLock())


def file_header(path: Path) -> bytes:
    """Empty if there is no file, or none that can be read."""
    with suppress(OSError):
        if path.is_file():
            with file_lock(path.stat()), path.open("rb") as file:
                return file.read(100)
    return b""


def is_empty(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and not path.stat().st_size
    return False


def journals(path: Path) -> list[Path]:
    """Those that exist. SQLite would apply them to whichever file has that name."""
    names = (f"{os.path.realpath(path)}-{kind}" for kind in ("journal", "wal"))
    return list(map(Path, filter(os.path.lexists, names)))


class Database:
    """With no path it lives in memory. `unlocked`, it only reads, and pays no heed to anyone's lock."""

    def __init__(self, path: Path | None, noun: str = "store", unlocked: bool = False) -> None:
        self.label = f"the {noun} {os.fspath(path)!r}" if path else f"the temporary {noun}"
        self.revision = 0  # changes whenever the contents may have
        self._data_version = -1
        self._path = path
        self._erased = False
        self._patience: float = _BUSY_SECONDS
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            needed = ".".join(map(str, _OLDEST_SQLITE))
            raise self._unusable(
                f"it needs SQLite {needed} or later, and Python has {sqlite3.sqlite_version}"
            )
        with self._file_errors(), self.translating_errors():
            self._file = path.stat() if path else None
            if path and not path.is_file():
                raise StoreError(f"{self.label} is not a regular file")
            self._lock: AbstractContextManager[object] = (
                file_lock(self._file) if self._file else nullcontext()
            )
            options = "mode=ro&immutable=1" if unlocked else "mode=rw"
            # Every byte is escaped, since urllib takes longer to load than a verification does.
            uri = f"file:%{bytes(path.absolute()).hex('%')}?{options}" if path else ":memory:"
            self._db = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            # A damaged name must spoil its own row, not the whole query.
            self._db.text_factory = lambda text: text.decode(errors="replace")
            try:
                with self._lock:
                    for pragma in _PRAGMAS:
                        self._db.execute(f"PRAGMA {pragma}")
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, write: bool = False, patience: float | None = None) -> Iterator[None]:
        """All or nothing, on one consistent view. `patience` is how long to wait for another's lock, if not
        for the usual time."""
        with self._lock, self.translating_errors():
            # SQLite would go on reading the old file, and let in people whom the new one lacks.
            if self._path and self._file and not os.path.samestat(self._stat(self._path), self._file):
                raise self.replaced()
            self._erased = False
            self._wait_for_locks(_BUSY_SECONDS if patience is None else patience)
            if write:  # another program may have left it in WAL mode, whose log keeps what is erased
                self._db.execute("PRAGMA journal_mode = DELETE")
            # An impatient write meets a reader now, not after it has worn the flash with a journal.
            lock = "IMMEDIATE" if patience is None else "EXCLUSIVE"
            self._db.execute(f"BEGIN {lock}" if write else "BEGIN")
            try:
                data_version = self._pragma("data_version")
                self.revision += data_version != self._data_version
                self._data_version = data_version
                yield
                self._db.execute("COMMIT")
            finally:
                self.revision += write
                self._db.rollback()
            if self._erased and self._path:
                self._wipe(self._path)

    def copy_to(self, target: "Database") -> None:
        """Call it inside a transaction. For `target` it is one transaction too."""

        def give_up_if_busy(status: int, *_: int) -> None:  # or Python would retry for ever
            if status == sqlite3.SQLITE_BUSY:
                raise target.held()

        with target._lock, target.translating_errors():
            self._db.backup(target._db, progress=give_up_if_busy)

    @property
    def is_a_file(self) -> bool:
        return self._path is not None

    def is_at(self, path: Path) -> bool:
        try:
            return bool(self._file and os.path.samestat(path.stat(), self._file))
        except OSError:
            return False

    def damaged(self, how: str) -> DamageError:
        return DamageError(f"{self.label} is damaged: {_one_line(how)}")

    def held(self) -> HeldError:
        return HeldError(f"cannot use {self.label}: another process keeps it locked")

    def replaced(self) -> StoreError:
        return StoreError(f"{self.label} was replaced by another; open it again")

    def _wipe(self, path: Path) -> None:
        try:
            with self._file_errors(), self.translating_errors(), path.open("r+b", buffering=0) as file:
                self._db.execute("BEGIN IMMEDIATE")  # it reads every page, so let the door read meanwhile
                with self._db:
                    roots = self._db.execute("SELECT rootpage FROM sqlite_master").fetchall()
                    if wipe_slack(file.fileno(), self._pragma("page_size"), [root for (root,) in roots]):
                        # A commit makes other connections drop cached pages, which they could write back.
                        self._db.execute(f"PRAGMA user_version = {self._pragma('user_version')}")
                self._db.execute("PRAGMA shrink_memory")
        except StoreError as error:
            raise StoreError(
                f"the change is made, but traces may stay until the next removal: {error}"
            ) from None

    def _wait_for_locks(self, seconds: float) -> None:
        if seconds != self._patience:
            self._db.execute(f"PRAGMA busy_timeout = {round(1000 * seconds)}")
            self._patience = seconds

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _stat(self, path: Path) -> os.stat_result:
        with self._file_errors():
            return path.stat()

    def _unusable(self, cause: str | None) -> StoreError:
        return StoreError(f"cannot use {self.label}: {cause}")

    @contextmanager
    def _file_errors(self) -> Iterator[None]:
        """Not around a transaction's body, which may write other files."""
        try:
            yield
        except OSError as error:
            raise self._unusable(error.strerror) from None

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:  # SQLite's own message quoted it
            raise self.damaged("its schema cannot be read") from None
        except sqlite3.Error as error:
            name, text = getattr(error, "sqlite_errorname", "_"), str(error)
            if name == "SQLITE_NOTADB":
                raise DamageError(f"{self.label} is another kind of file, or its header is damaged") from None
            if (family := name.split("_")[1] if "_" in name else "") in _DAMAGE:
                raise self.damaged(text) from None
            if family == "BUSY":
                raise self.held() from None
            raise self._unusable(_CAUSES.get(name) or _CAUSES.get(family, _one_line(text))) from None


def _one_line(text: str) -> str:
    """It may quote damaged bytes."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:500])
