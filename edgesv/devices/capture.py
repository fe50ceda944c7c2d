"""The process that owns the microphone. PortAudio can hang for good, so it lives where it can be killed.

It runs as a script, without NumPy or the package, to stay small. It writes one line of JSON, then blocks.
"""

import ctypes
import itertools
import json
import os
import re
import struct
import sys
import threading
import time
from contextlib import suppress
from typing import Any, BinaryIO

HEADER = struct.Struct("d?7x")  # when it was read, and whether samples were lost; then float32 frames
_BLOCK_SECONDS = 0.02
_BUFFER_SECONDS = 0.16


def _without_card_number(name: str) -> str:
    return re.sub(r" \(hw:\d+,\d+\)$", "", name)


def _inputs(sounddevice: Any) -> list[dict[str, Any]]:
    """One by one, since sounddevice's own list raises if any card's name is not UTF-8."""
    devices = []
    with suppress(sounddevice.PortAudioError):  # past the last
        for index in itertools.count():
            with suppress(UnicodeDecodeError):
                devices.append(sounddevice.query_devices(index))
    return [device for device in devices if device["max_input_channels"]]


def _find(sounddevice: Any, wanted: str | None, held: str | None) -> dict[str, Any]:
    """`held` was open before. While it is away, the default moves, and a longer name may match."""
    inputs = _inputs(sounddevice)
    found = [device for device in inputs if (wanted or "").casefold() in device["name"].casefold()]
    wanted = held or wanted
    if wanted is None:
        found = [device for device in found if device["index"] == sounddevice.default.device[0]]
    elif (exact := [device for device in found if _without_card_number(device["name"]) == wanted]) or held:
        found = exact
    if len(found) == 1:
        return found[0]
    names = ", ".join(repr(device["name"]) for device in found or inputs) or "none"
    if found:
        raise ValueError(f"several microphones match {wanted!r}: {names}")
    missing = "there is no default microphone" if wanted is None else f"no microphone matches {wanted!r}"
    raise ValueError(f"{missing}, or another program holds it; available: {names}")


def _open(sounddevice: Any, device: dict[str, Any], channel: int | None, rates: list[int]) -> Any:
    most = device["max_input_channels"]
    if (channel or 1) > most:
        raise ValueError(f"{device['name']!r} has no channel {channel}; it has {most}")
    # Asked for one channel, a sound server mixes them all.
    least = min(max(channel, 2), most) if channel else 1
    for rate in rates:
        for channels in least, most:
            try:
                return sounddevice.RawInputStream(
                    samplerate=rate,
                    blocksize=round(rate * _BLOCK_SECONDS),
                    device=device["index"],
                    channels=channels,
                    dtype="float32",  # keeps the low bits of a quiet 24-bit or 32-bit microphone
                    latency=_BUFFER_SECONDS,
                )
            except sounddevice.PortAudioError as error:
                refusal = error
    raise ValueError(f"cannot open {device['name']!r}: {refusal}")


def _hide_ffmpeg_plugins(wanted: str | None) -> None:
    """PortAudio tries each of ALSA's plugins, and these two load FFmpeg, 3 MB of which never unloads."""
    with suppress(OSError):
        alsa, plugin = ctypes.CDLL("libasound.so.2"), ctypes.c_void_p()
        alsa.snd_config_update()
        settings = ctypes.c_void_p.in_dll(alsa, "snd_config")
        for name in {"a52", "lavrate"} - {wanted}:
            key = f"pcm.{name}".encode()
            if settings and not alsa.snd_config_search(settings, key, ctypes.byref(plugin)):
                alsa.snd_config_delete(plugin)


def _say(out: BinaryIO, **message: object) -> None:
    out.write(json.dumps(message).encode() + b"\n")
    out.flush()


def _capture(
    out: BinaryIO, wanted: str | None, held: str | None, channel: int | None, rate: int | None, best: int
) -> None:
    _hide_ffmpeg_plugins(wanted)
    try:
        import sounddevice
    except (ImportError, OSError):
        _say(out, error="the microphone needs PortAudio: sudo apt install libportaudio2", fatal=True)
        return
    except Exception as error:  # PortAudio fails to initialise while a sound server is away
        _say(out, error=str(error))
        return
    try:
        device = _find(sounddevice, wanted, held)
        native = max(best, round(device["default_samplerate"]))
        stream = _open(sounddevice, device, channel, [rate] if rate else [best, native, 48000, 44100])
        stream.start()
    except (ValueError, sounddevice.PortAudioError) as error:
        _say(out, error=str(error))
        return
    _say(
        out,
        device=_without_card_number(device["name"]),
        rate=round(stream.samplerate),
        channels=stream.channels,
        frames=stream.blocksize,
        available=[device["name"] for device in _inputs(sounddevice)],
    )
    while True:
        samples, overflowed = stream.read(stream.blocksize)
        out.write(HEADER.pack(time.monotonic(), overflowed) + bytes(samples))
        out.flush()


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # what a driver's plugin prints must not land among the samples
        _capture(pipe, *json.loads(sys.argv[1]))
    finally:
        os._exit(1)  # sounddevice's own exit handler can hang
