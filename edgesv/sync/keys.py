"""The group's key, and messages that only its holders can read or write."""

import os
import re
from contextlib import suppress

from ..errors import Error
from ..files import FilePath, file_path, folder_lock, read_text, replacing

_KEY_BYTES, _NONCE_BYTES, _TAG_BYTES = 32, 12, 16
_PROTOCOL = b"edgesv sync 1\0"


def make_key(file: FilePath) -> None:
    path = file_path(file, Error)
    with folder_lock(path, Error):
        if os.path.lexists(path):
            raise Error(f"{os.fspath(path)!r} exists, and may be a group's key; choose another name")
        with replacing(path, Error) as draft:
            draft.write_text(os.urandom(_KEY_BYTES).hex() + "\n")


def read_key(file: FilePath) -> "Key":
    if not re.fullmatch(f"[0-9a-fA-F]{{{2 * _KEY_BYTES}}}", text := read_text(file).strip()):
        raise Error(f"{os.fspath(file)!r} is not a group's key; `edgesv keygen` makes one")
    return Key(bytes.fromhex(text))


class Key:
    """A message is sealed for its topic, so the broker cannot pass it off as another person's or door's."""

    def __init__(self, secret: bytes) -> None:
        try:
            from cryptography.exceptions import InvalidTag
            from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
        except ImportError:
            raise Error("[sync] needs cryptography: pip install 'edgesv[sync]'") from None
        self._secret, self._forgery = secret, InvalidTag
        self._cipher = ChaCha20Poly1305(self._derive(b"messages"))

    def label(self, subject: str) -> str:
        """A public name for it, which differs from key to key."""
        return self._derive(b"label " + subject.encode())[:8].hex()

    def seal(self, topic: str, content: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, topic.encode())

    def open(self, topic: str, message: bytes) -> bytes | None:
        if len(message) >= _NONCE_BYTES + _TAG_BYTES:
            with suppress(self._forgery):
                return self._cipher.decrypt(message[:_NONCE_BYTES], message[_NONCE_BYTES:], topic.encode())
        return None

    def _derive(self, purpose: bytes) -> bytes:
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        return HKDF(SHA256(), _KEY_BYTES, None, _PROTOCOL + purpose).derive(self._secret)
