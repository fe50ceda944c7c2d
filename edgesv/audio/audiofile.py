"""Reads audio files block by block, and notices those that libsndfile would silently read in part."""

import io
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
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile

from ..errors import AudioError
from ..native.binding import Floats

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
_MAX_OBJECT_BYTES = 1 << 29
# `arecord -f S24_LE` writes 24 bits in the low end of four bytes, which libsndfile can only guess at.
_PADDED_24_BITS = "24 bit samples in 32 bit containers"
_CUT_OFF = "the file is cut off or damaged"
_FOREIGN_FORMATS = {
    rb"....ftyp": "M4A (AAC in MP4 or 3GP)",
    rb"\x1a\x45\xdf\xa3": "WebM (or Matroska)",
    rb"\xff[\xf0\xf1\xf8\xf9]": "AAC",
    rb"OggS.{24}\x7fFLAC": "FLAC in Ogg",
    rb"caff.{24}(aac |alac|opus)": "compressed CAF",
    rb"#!AMR": "AMR",
    rb"\x30\x26\xb2\x75": "WMA",
}


class AudioFile(NamedTuple):
    rate: int
    channels: int
    frames: int | None  # None if the file does not say
    coarse: bool
    blocks: Iterator[Floats]  # an empty one now and then, while a pipe is idle


class _ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
    def __init__(self, file: BinaryIO, **form: object) -> None:
        # libsndfile closes a descriptor that it fails to open, whatever it is told, so it gets its own.
        super().__init__(file if isinstance(file, io.BytesIO) else os.dup(file.fileno()), **form)

    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which garbles MP3 and fails on FLAC without a length.
        return False


@contextmanager
def open_audio(source: str | os.PathLike[str] | BinaryIO) -> Iterator[AudioFile]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(_open_bytes(source))
            sound, piped = _open_decoder(file, stack)
            if _is_shorter_than_declared(sound) or (
                sound.format == "OGG" and not piped and _lacks_last_page(file)
            ):
                raise AudioError(_CUT_OFF)
            if padded := _PADDED_24_BITS in sound.extra_info and sound.subtype != "FLOAT":
                sound, piped = _open_samples(file, sound, "PCM_32", stack), True
            elif not (sound.frames or file.seekable()) and sound.format in ("WAV", "WAVEX"):
                sound = _open_samples(file, sound, sound.subtype, stack)
        except soundfile.LibsndfileError:
            raise AudioError(_why_unreadable(file)) from None
        except (OSError, ValueError) as error:
            raise AudioError(getattr(error, "strerror", None) or str(error)) from None
        unknown = sound.frames >= _PLACEHOLDER_FRAMES or (piped and sound.format != "MP3")
        frames = None if unknown else sound.frames
        coarse = sound.subtype in ("PCM_U8", "PCM_S8")
        blocks = _blocks(sound, frames, None if file.seekable() else file, np.int32 if padded else np.float32)
        yield AudioFile(
            sound.samplerate, sound.channels, frames, coarse, map(_unpadded, blocks) if padded else blocks
        )


def _open_bytes(source: str | os.PathLike[str] | BinaryIO) -> BinaryIO:
    """A file object is read here, whole: the decoder's own reads would swallow its errors."""
    if isinstance(source, str | os.PathLike):
        return Path(source).open("rb", buffering=0)
    if not isinstance(source.read(0), bytes):
        raise AudioError("the file must be opened in binary mode")
    if getattr(source, "seekable", bool)():
        source.seek(0)
    copy = io.BytesIO()
    while block := source.read(_BLOCK_SAMPLES):
        if copy.write(block) and copy.tell() > _MAX_OBJECT_BYTES:
            raise AudioError(f"a file object may hold at most {_MAX_OBJECT_BYTES >> 20} MiB")
    copy.seek(0)
    return copy


def _peek(file: BinaryIO, start: int, size: int) -> bytes:
    """It leaves the decoder's place in the file as it was."""
    place = file.tell()
    file.seek(start)
    found = file.read(size)
    file.seek(place)
    return found


def _why_unreadable(file: BinaryIO) -> str:
    start = _peek(file, 0, _HEADER_BYTES) if file.seekable() else b""
    for mark, name in _FOREIGN_FORMATS.items():
        if re.match(mark, start, re.DOTALL):
            return f"it is {name}, which cannot be read; convert it, as with `ffmpeg -i FILE take.wav`"
    return "not a readable audio file (WAV, FLAC, Ogg and MP3 work; from a pipe, use WAV)"


def _open_decoder(file: BinaryIO, stack: ExitStack) -> tuple[soundfile.SoundFile, bool]:
    """The decoder, and whether it reads from a pipe."""
    if not file.seekable():
        select.select([file], [], [])  # libsndfile would wait through any signal
        return stack.enter_context(_ForwardOnly(file)), True
    if not _peek(file, 0, 1):
        raise AudioError("the file is empty")
    sound = stack.enter_context(_ForwardOnly(file))
    length_at = _unfinished_length(file)
    if _PADDED_24_BITS in sound.extra_info or not (length_at or sound.format == "MP3"):
        return sound, False
    # libsndfile stops at a WAV's length, and at its own guess of an MP3's. A pipe it reads to the end.
    file.seek(_after_id3_tags(file))
    header = file.read(_HEADER_BYTES)
    if length_at:
        header = header[:length_at] + _PLACEHOLDER_BYTES.to_bytes(4, "little") + header[length_at + 4 :]
    return stack.enter_context(_ForwardOnly(stack.enter_context(_pipe(header, file)))), True


def _open_samples(
    file: BinaryIO, wav: soundfile.SoundFile, subtype: str, stack: ExitStack
) -> soundfile.SoundFile:
    """All that follows a WAV's header, whatever that says of the samples' length and width."""
    if file.seekable():
        file.seek(_samples_in_wav(file).start)
        file = stack.enter_context(_pipe(b"", file))
    form = {"samplerate": wav.samplerate, "channels": wav.channels, "subtype": subtype}
    return stack.enter_context(_ForwardOnly(file, format="RAW", endian="LITTLE", **form))


def _unpadded(block: np.ndarray[Any, Any]) -> Floats:
    """Some recorders leave the spare byte at the low end, and some put the sign or zeros at the high one."""
    return (block << 8 if (block & 0xFF).any() else block).astype(np.float32) / (1 << 31)


def _samples_in_wav(file: BinaryIO) -> range:
    """Their bytes, by the header. It starts at 0 in any other file."""
    header, start = _peek(file, 0, _HEADER_BYTES), len(b"RIFFsizeWAVE")
    while header.startswith(b"RIFF") and start + _CHUNK.size <= len(header):
        name, length = _CHUNK.unpack_from(header, start)
        start += _CHUNK.size
        if name == b"data":
            return range(start, start + length)
        start += length + length % 2
    return range(0)


def _unfinished_length(file: BinaryIO) -> int | None:
    """Where a WAV's length lies, if samples go on past it: its recorder never closed the file."""
    samples = _samples_in_wav(file)
    rest = _peek(file, samples.stop, _SLACK_BYTES)
    goes_on = samples.start and len(rest) == _SLACK_BYTES and not (samples and _CHUNK_OR_TAG.match(rest))
    return samples.start - 4 if goes_on else None


def _after_id3_tags(file: BinaryIO) -> int:
    """In a pipe, libsndfile cannot skip a long tag such as cover art."""
    start = 0
    while (tag := _peek(file, start, 10)).startswith(b"ID3"):
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    return start


@contextmanager
def _pipe(header: bytes, rest: BinaryIO) -> Iterator[BinaryIO]:
    reading, writing = os.pipe()

    def fill() -> None:
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(header)
            shutil.copyfileobj(rest, pipe)

    filler = threading.Thread(target=fill)
    filler.start()
    try:
        with os.fdopen(reading, "rb", 0) as pipe:
            yield pipe
    finally:
        filler.join()


def _lacks_last_page(file: BinaryIO) -> bool:
    """libsndfile reads an Ogg file up to the cut, and does not always log it."""
    place, size = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(place)
    _, mark, page = _peek(file, max(0, size - _OGG_TAIL_BYTES), _OGG_TAIL_BYTES).rpartition(b"OggS\0")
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


def _blocks(
    sound: soundfile.SoundFile, expected: int | None, pipe: BinaryIO | None, kind: type
) -> Iterator[Any]:
    buffer: Any = np.empty((max(1, _BLOCK_SAMPLES // sound.channels), sound.channels), kind)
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
