"""The two sources that are not a microphone. Each refuses what it can before its first block."""

import fcntl
import os
import select
import stat
import struct
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import AudioError
from ..files import FilePath
from ..native.frontend import Frontend
from .listening import MAX_SECONDS, check_rate, listen, naming
from .sources import TICK_SECONDS, Block, Source

if TYPE_CHECKING:
    from .audiofile import AudioFile

_BLOCK_SECONDS = 0.25  # at most: a pipe is heard as soon as it holds anything
_COMPRESSED = b"fLaC", b"OggS", b"ID3\3", b"ID3\4"
_WAV_HEADER = struct.Struct("<4s4x8s6xHI6xH")  # its marks, channels, rate and bits


def from_pipe(descriptor: int, rate: int, frontend: Frontend) -> Source:
    """Mono s16le."""
    check_rate(frontend, rate)
    return _pipe_blocks(descriptor, rate)


def unread_seconds(descriptor: int, rate: int) -> float:
    """Of mono s16le that waits in a pipe. A file's is not spoken until it is read."""
    mode = os.fstat(descriptor).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return 0
    return int(struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))[0]) / 2 / rate


def _pipe_blocks(descriptor: int, rate: int) -> Source:
    data, size, first = b"", 2 * round(rate * _BLOCK_SECONDS), True
    while True:
        if not select.select([descriptor], [], [], TICK_SECONDS)[0]:
            yield None
        elif more := os.read(descriptor, size):
            if first:
                _refuse_another_format(more, rate)
            data, first = data + more, False
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            data = data[samples.nbytes :]
            yield Block(samples * np.float32(1 / 32768), rate)
        else:
            return


def _refuse_another_format(start: bytes, rate: int) -> None:
    if start.startswith(_COMPRESSED):
        raise AudioError("the input is compressed audio, not raw samples; give --input the file's name")
    riff, wave, *form = _WAV_HEADER.unpack_from(start.ljust(_WAV_HEADER.size))
    if (riff, wave) == (b"RIFF", b"WAVEfmt ") and form != [1, rate, 16]:
        raise AudioError(f"the input is WAV, and not 16-bit mono at {rate} Hz; use --input /dev/stdin")


@contextmanager
def from_file(path: FilePath, channel: int | None, frontend: Frontend) -> Iterator[Source]:
    """Without a `channel`, it is the one that `verify` would choose."""
    from .audiofile import open_audio

    with ExitStack() as stack:
        with naming(path):
            file = stack.enter_context(open_audio(path))
            check_rate(frontend, file.rate)
            if channel and channel > file.channels:
                raise AudioError(f"there is no channel {channel}; it has {file.channels}")
            must_choose = not channel and file.channels > 1
            if must_choose and (not Path(path).is_file() or (file.frames or 0) > MAX_SECONDS * file.rate):
                raise AudioError(f"choose one of its {file.channels} channels with --channel")
        yield _file_blocks(path, file, listen(frontend, path).channel if must_choose else (channel or 1) - 1)


def _file_blocks(path: FilePath, file: "AudioFile", column: int) -> Source:
    size = round(file.rate * _BLOCK_SECONDS)
    with naming(path):
        for frames in file.blocks:
            if not len(frames):
                yield None
            for start in range(0, len(frames), size):
                yield Block(frames[start : start + size, column], file.rate)
