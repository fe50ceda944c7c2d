"""Reads audio files block by block, and notices those that libsndfile would silently read in part."""

import os
import re
import select
import shutil
import struct
import sys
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
_CHUNK = struct.Struct("<4sI")  # its name and length
_CHUNK_OR_TAG = re.compile(rb"\0?(?:[A-Za-z_][\w ]{3}|ID3|TAG)")
_SAMPLE_BYTES = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_WAIT_SECONDS = 0.1
_CUT_OFF = "the file is cut off or damaged"


class AudioFile(NamedTuple):
    rate: int
    channels: int
    frames: int | None  # None if the file does not say
    coarse: bool
    blocks: Iterator[Floats]  # an empty one now and then, while a pipe is idle


class _ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
    def __init__(self, descriptor: int, **form: object) -> None:
        # libsndfile closes a descriptor that it fails to open, whatever it is told, so it gets its own.
        super().__init__(os.dup(descriptor), **form)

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
        blocks = _blocks(sound, frames, None if file.seekable() else file)
        yield AudioFile(sound.samplerate, sound.channels, frames, coarse, blocks)


def _open_decoder(file: BinaryIO, stack: ExitStack) -> tuple[soundfile.SoundFile, bool]:
    """The decoder, and whether it reads from a pipe."""
    if not file.seekable():
        return _open_piped(file, stack), True
    if not os.pread(file.fileno(), 1, 0):
        raise AudioError("the file is empty")
    sound = stack.enter_context(_ForwardOnly(file.fileno()))
    if not (length_at := _unfinished_length(file.fileno())) and sound.format != "MP3":
        return sound, False
    # libsndfile stops at a WAV's length, and at its own guess of an MP3's. A pipe it reads to the end.
    file.seek(_after_id3_tags(file.fileno()))
    header = file.read(_HEADER_BYTES)
    if length_at:
        header = header[:length_at] + _PLACEHOLDER_BYTES.to_bytes(4, "little") + header[length_at + 4 :]
    return stack.enter_context(_ForwardOnly(stack.enter_context(_pipe(header, file)))), True


def _open_piped(pipe: BinaryIO, stack: ExitStack) -> soundfile.SoundFile:
    select.select([pipe], [], [])  # libsndfile would wait through any signal
    sound = stack.enter_context(_ForwardOnly(pipe.fileno()))
    if sound.frames or sound.format not in ("WAV", "WAVEX"):
        return sound
    form = {key: getattr(sound, key) for key in ("samplerate", "channels", "subtype")}
    return stack.enter_context(_ForwardOnly(pipe.fileno(), format="RAW", endian="LITTLE", **form))


def _unfinished_length(descriptor: int) -> int | None:
    """Where a WAV's length lies, if samples go on past it: its recorder never closed the file."""
    header, start = os.pread(descriptor, _HEADER_BYTES, 0), len(b"RIFFsizeWAVE")
    while header.startswith(b"RIFF") and start + _CHUNK.size <= len(header):
        name, length = _CHUNK.unpack_from(header, start)
        end = start + _CHUNK.size + length
        if name == b"data":
            rest = os.pread(descriptor, _SLACK_BYTES, end)
            is_samples = len(rest) == _SLACK_BYTES and not (length and _CHUNK_OR_TAG.match(rest))
            return start + len(name) if is_samples else None
        start = end + length % 2
    return None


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


def _frames_waiting(pipe: BinaryIO, sound: soundfile.SoundFile) -> int | None:
    """Asking for more would delay what has come, and hold off signals. None once the writer has gone."""
    import fcntl
    import termios

    if not select.select([pipe], [], [], _WAIT_SECONDS)[0]:
        return 0
    waiting = int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
    return max(1, waiting // sound.channels // _SAMPLE_BYTES.get(sound.subtype, 1)) if waiting else None


def _blocks(sound: soundfile.SoundFile, expected: int | None, pipe: BinaryIO | None) -> Iterator[Floats]:
    buffer = np.empty((max(1, _BLOCK_SAMPLES // sound.channels), sound.channels), np.float32)
    frames = 0
    try:
        while frames != expected:  # reading on would trip over a tag after FLAC
            wanted = _frames_waiting(pipe, sound) if pipe else expected and expected - frames
            if not len(block := sound.read(out=buffer[:wanted])) and wanted != 0:
                break
            frames += len(block)
            yield block
    except soundfile.LibsndfileError:
        raise AudioError(_CUT_OFF) from None
    if frames < (expected or 0):
        raise AudioError(_CUT_OFF)
