"""Reads audio files block by block, and notices those that libsndfile would silently read in part."""

import os
import re
import shutil
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile

from .binding import Floats
from .errors import AudioError

_BLOCK_SAMPLES = 1 << 16
_HEADER_BYTES = 4096
# Writers to a pipe cannot know the length, and put about 2 or 4 GiB.
_PLACEHOLDER_BYTES = 0x7F00_0000
_PLACEHOLDER_FRAMES = 1 << 40
# Some writers count the header in the length.
_SLACK_BYTES = 64
_CHUNK_MISMATCH = re.compile(
    r"^ *(?:RIFF|RIFX|riff|Riff size|FORM|data|Data Size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_OGG_PAGE = struct.Struct("B20xB")  # after its mark and version: flags, and how many lengths follow
_OGG_LAST = 4
_OGG_TAIL_BYTES = 1 << 17  # the longest page, and a tag after it
_CUT_OFF = "the file is cut off or damaged"


class AudioFile(NamedTuple):
    rate: int
    channels: int
    frames: int | None  # None if the file does not say
    coarse: bool
    blocks: Iterator[Floats]


class _ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
    def __init__(self, descriptor: int) -> None:
        # libsndfile closes a descriptor that it fails to open, whatever it is told, so it gets its own.
        super().__init__(os.dup(descriptor))

    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which garbles MP3 and fails on FLAC without a length.
        return False


@contextmanager
def open_audio(path: str | os.PathLike[str]) -> Iterator[AudioFile]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(Path(path).open("rb", buffering=0))
            sound, piped = _open_decoder(file, stack)
        except soundfile.LibsndfileError:
            raise AudioError(
                "not a readable audio file (WAV, FLAC, Ogg and MP3 work; from a pipe, use WAV)"
            ) from None
        except (OSError, ValueError) as error:
            raise AudioError(getattr(error, "strerror", None) or str(error)) from None
        if _is_shorter_than_declared(sound) or (
            sound.format == "OGG" and not piped and _lacks_last_page(file.fileno())
        ):
            raise AudioError(_CUT_OFF)
        unknown = sound.frames >= _PLACEHOLDER_FRAMES or (piped and sound.format != "MP3")
        frames = None if unknown else sound.frames
        coarse = sound.subtype in ("PCM_U8", "PCM_S8")
        yield AudioFile(sound.samplerate, sound.channels, frames, coarse, _blocks(sound, frames))


def _open_decoder(file: BinaryIO, stack: ExitStack) -> tuple[soundfile.SoundFile, bool]:
    """The decoder, and whether it reads from a pipe."""
    if file.seekable() and not os.pread(file.fileno(), 1, 0):
        raise AudioError("the file is empty")
    sound = stack.enter_context(_ForwardOnly(file.fileno()))
    no_length = sound.format in ("WAV", "WAVEX") and not sound.frames
    if not file.seekable() or not (no_length or sound.format == "MP3"):
        return sound, not file.seekable()
    # libsndfile stops at a WAV length of 0, and at its own guess of an MP3's. A pipe it reads to the end.
    file.seek(_after_id3_tags(file.fileno()))
    header = file.read(_HEADER_BYTES)
    if no_length:
        header = header.replace(b"data\0\0\0\0", b"data\0\0\0\x7f", 1)
    return stack.enter_context(_ForwardOnly(stack.enter_context(_pipe(header, file)))), True


def _after_id3_tags(descriptor: int) -> int:
    """In a pipe, libsndfile cannot skip a long tag such as cover art."""
    start = 0
    while (tag := os.pread(descriptor, 10, start)).startswith(b"ID3"):
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    return start


@contextmanager
def _pipe(header: bytes, rest: BinaryIO) -> Iterator[int]:
    reading, writing = os.pipe()

    def fill() -> None:
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(header)
            shutil.copyfileobj(rest, pipe)

    filler = threading.Thread(target=fill)
    filler.start()
    try:
        yield reading
    finally:
        os.close(reading)
        filler.join()


def _lacks_last_page(descriptor: int) -> bool:
    """libsndfile reads an Ogg file up to the cut, and does not always log it."""
    tail = os.pread(descriptor, _OGG_TAIL_BYTES, max(0, os.fstat(descriptor).st_size - _OGG_TAIL_BYTES))
    _, mark, page = tail.rpartition(b"OggS\0")
    if not mark or len(page) < _OGG_PAGE.size:
        return True
    flags, segments = _OGG_PAGE.unpack_from(page)
    body = _OGG_PAGE.size + segments
    return not flags & _OGG_LAST or len(page) < body + sum(page[_OGG_PAGE.size : body])


def _is_shorter_than_declared(sound: soundfile.SoundFile) -> bool:
    return any(
        int(actual) + _SLACK_BYTES < int(declared) < _PLACEHOLDER_BYTES
        for declared, actual in _CHUNK_MISMATCH.findall(sound.extra_info)
    )


def _blocks(sound: soundfile.SoundFile, expected_frames: int | None) -> Iterator[Floats]:
    buffer = np.empty((max(1, _BLOCK_SAMPLES // sound.channels), sound.channels), np.float32)
    frames = 0
    try:
        while len(block := sound.read(out=buffer)):
            frames += len(block)
            yield block
    except soundfile.LibsndfileError:
        raise AudioError(_CUT_OFF) from None
    if frames < (expected_frames or 0):
        raise AudioError(_CUT_OFF)
