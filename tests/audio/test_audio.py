"""Audio as people bring it."""

import io
import os
import struct
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from helpers import JOHN, RATE, STRANGER, hiss, read

from edgesv import AudioError, EnrollmentError
from edgesv.audio.audiofile import open_audio


def saved(suffix, subtype=None, rate=RATE, format=None):
    def save(samples, folder):
        path = folder / f"prise n° 1 é.{suffix}"
        soundfile.write(path, soxr.resample(samples, RATE, rate), rate, subtype, format=format)
        return path

    return save


def edited(save, edit):
    def save_and_edit(samples, folder):
        path = save(samples, folder)
        path.write_bytes(edit(path.read_bytes()))
        return path

    return save_and_edit


def wav_with_lengths(riff, data):
    return edited(
        saved("wav"), lambda b: b[:4] + struct.pack("<I", riff) + b[8:40] + struct.pack("<I", data) + b[44:]
    )


def array(change, rate=RATE):
    return lambda samples, _: (change(soxr.resample(samples, RATE, rate)), rate)


def around(padding):
    return array(lambda x: np.concatenate([padding, x, padding]))


def rustle(seconds, level):
    noise = hiss(seconds, level)
    return noise * np.sin(np.arange(len(noise)) / 2000) ** 4


def with_tags(mp3):
    cover = b"ID3\3\0\0" + bytes([0, 8, 0, 0]) + bytes(8 << 14)
    return cover + mp3 + b"TAG".ljust(128, b"\0")


def in_four_bytes(pad, length=None):
    """24 bits, as `arecord -f S24_LE` saves them. Cards differ in what they put in the spare byte."""

    def save(samples, folder):
        data = pad(np.round((samples + hiss(len(samples) / RATE, 1e-4)) * 2**22).astype("<i4")).tobytes()
        form = struct.pack("<IHHIIHH", 16, 1, 1, RATE, 4 * RATE, 4, 24)
        riff, size = (struct.pack("<I", (length or len(data)) + more) for more in (36, 0))
        (path := folder / "take.wav").write_bytes(b"RIFF" + riff + b"WAVEfmt " + form + b"data" + size + data)
        return path

    return save


def in_memory(save):
    def as_just_written(samples, folder):
        (file := io.BytesIO()).write(save(samples, folder).read_bytes())
        return file

    return as_just_written


FORMS = {
    "24 bits under their sign": in_four_bytes(lambda x: x),
    "24 bits under zeros": in_four_bytes(lambda x: x & 0xFFFFFF),
    "24 bits over zeros": in_four_bytes(lambda x: x << 8),
    "24 bits of unknown length": in_four_bytes(lambda x: x & 0xFFFFFF, 0x80000000),
    "memoryview of 16 bits": array(lambda x: memoryview((x * 32767).astype(np.int16))),
    **{
        kind: saved("wav", kind)
        for kind in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")
    },
    **{f"{rate} Hz": saved("wav", rate=rate) for rate in (22050, 44100, 48000, 192000)},
    "extensible": saved("WAV", "PCM_24", format="WAVEX"),
    "flac": saved("FLAC"),
    "vorbis": saved("ogg", rate=44100),
    "opus": saved("opus", "OPUS", 48000, "OGG"),
    "tagged vorbis": edited(saved("ogg"), lambda b: b + b"TAG".ljust(128, b"\0")),
    "mp3": saved("mp3", rate=44100),
    "tagged mp3": edited(saved("mp3"), with_tags),
    "mp3 without a length": edited(saved("mp3"), lambda b: b.replace(b"Xing", bytes(4), 1)),
    "wrong suffix": saved("raw", format="FLAC"),
    "piped from arecord": wav_with_lengths(0x80000024, 0x80000000),
    "piped from ffmpeg": wav_with_lengths(0xFFFFFFFF, 0xFFFFFFFF),
    "zero length": wav_with_lengths(36, 0),
    "never closed": wav_with_lengths(3236, 3200),
    "wav with a chunk after": edited(saved("wav"), lambda b: b + b"LIST\0\0\4\0" + b"\0\x7f\0\x81" * 65536),
    "tagged flac": edited(saved("FLAC"), lambda b: b + b"TAG".ljust(128, b"\0")),
    "dead channel": array(lambda x: np.c_[np.zeros_like(x), x]),
    "hissing channel": array(lambda x: np.c_[np.resize(hiss(9, 0.3), len(x)), x], 48000),
    "noisier channel": array(lambda x: np.c_[x + np.resize(rustle(9, 0.05) + hiss(9, 0.005, 1), len(x)), x]),
    "inverted channel": array(lambda x: np.c_[x, -x]),
    "offset": array(lambda x: x + 0.4),
    "offset, quiet and resampled": array(lambda x: x / 31.6 + 0.4, 44100),
    "30 dB down": array(lambda x: np.round(x * 32768 / 31.6).astype(np.int16)),
    "int32": array(lambda x: (x * 2**31).astype(np.int32)),
    "float64 in reverse memory order": array(lambda x: x[::-1].astype(float)[::-1]),
    **{f"{seconds} s of silence": around(np.zeros(int(seconds * RATE))) for seconds in (2, 4.5, 5.9, 60)},
    "rustling around": around(rustle(10, 0.003)),
    **{f"{seconds} s of room tone": around(hiss(seconds, 3e-4)) for seconds in (4.5, 30)},
}


# Words in the names of the forms that lose or add something.
CHANGED = (
    "LAW",
    "24 bits",
    "vorbis",
    "opus",
    "mp3",
    "Hz",
    "resampled",
    "down",
    "silence",
    "rustling",
    "room tone",
)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_decision(door, tmp_path, form):
    for take, outcome in (JOHN[3], "accept"), (STRANGER[3], "reject"):
        decision = door.verify("john", FORMS[form](read(take), tmp_path))
        assert decision.outcome == outcome
        # Eight bits add real noise.
        tolerance = (
            1 if form in ("PCM_U8", "ULAW") else 0.25 if any(map(form.__contains__, CHANGED)) else 0.01
        )
        assert decision.score == pytest.approx(
            door.verify("john", take).score, abs=tolerance * decision.threshold
        )


def test_a_near_miss_in_eight_bits_says_so(door, tmp_path):
    quiet = read(JOHN[3]) / 14
    assert door.verify("john", (quiet, RATE))
    decision = door.verify("john", FORMS["PCM_U8"](quiet, tmp_path))
    assert (decision.outcome, decision.reason) == ("retry", "low_resolution")


@pytest.mark.parametrize("form", ["piped from arecord", "zero length", "PCM_24", "24 bits of unknown length"])
def test_a_named_pipe_is_read_to_its_end(door, tmp_path, form):
    data = (path := FORMS[form](read(JOHN[3]), tmp_path)).read_bytes()
    os.mkfifo(fifo := tmp_path / "fifo")
    writer = threading.Thread(target=fifo.write_bytes, args=[data])
    writer.start()
    assert door.verify("john", fifo) == door.verify("john", path)
    writer.join()


@pytest.mark.parametrize("form", ["flac", "opus", "tagged mp3", "never closed", "24 bits under zeros"])
def test_a_file_object_is_read_like_its_file(door, tmp_path, form):
    path = FORMS[form](read(JOHN[3]), tmp_path)
    with zipfile.ZipFile(tmp_path / "takes.zip", "w") as archive:
        archive.write(path, "take")
        with path.open("rb") as file, archive.open("take") as member:
            for audio in file, file, member, in_memory(lambda *_: path)(None, None):
                assert door.verify("john", audio) == door.verify("john", path)
                assert not audio.closed


def test_file_objects_enrol(door):
    door.enroll("new", [io.BytesIO(path.read_bytes()) for path in STRANGER[:3]])
    assert door.enroll("new", io.BytesIO(STRANGER[3].read_bytes()), add=True).takes == 4


def test_a_pipe_gives_what_has_come_and_never_waits_for_more(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, FORMS["piped from arecord"](np.zeros(500), tmp_path).read_bytes())
    with open_audio(f"/dev/fd/{reading}") as file:
        assert [len(next(file.blocks)) for _ in range(2)] == [500, 0]
        os.close(writing)
        assert not list(file.blocks)
    os.close(reading)


TIME = np.arange(3 * RATE) / RATE
GATE = np.sin(2 * np.pi * 2 * TIME) > 0
NOT_VOICES = {
    "silence": (np.zeros(3 * RATE), "no_speech"),
    "noise": (hiss(3, 0.1), "no_speech"),
    "tone": (np.sin(2 * np.pi * 440 * TIME), "no_speech"),
    "click": (np.eye(1, 3 * RATE, RATE)[0], "no_speech"),
    "one sample": (np.ones(1), "no_speech"),
    "bursts of noise": (hiss(3, 0.1) * GATE, "not_speech"),
    "beeps": (np.sin(2 * np.pi * 1000 * TIME) * GATE, "not_speech"),
    "buzzer": ((150 * TIME % 1 - 0.5) * GATE, "not_speech"),
    "sweep": (np.sin(2 * np.pi * (100 + 800 * TIME) * TIME), "not_speech"),
    "buzzing sweep": (np.pad((120 + 30 * TIME) * TIME % 1 - 0.5, 8000), "not_speech"),
    "tune": (np.sign(np.sin(2 * np.pi * np.repeat([440, 660, 550, 330], 12000) * TIME)) * GATE, "not_speech"),
    "one word": (read(JOHN[3])[4000:11000], "too_little_speech"),
}


@pytest.mark.parametrize("sound", NOT_VOICES)
def test_what_is_not_a_voice_is_a_retry_and_never_enrols(door, sound):
    samples, reason = NOT_VOICES[sound]
    for decision in door.verify("john", (samples, RATE)), door.identify((samples, RATE)):
        assert (decision.outcome, decision.reason, decision.score) == ("retry", reason, None)
    with pytest.raises(EnrollmentError) as refusal:
        door.enroll("ghost", [(samples, RATE)] * 3)
    assert refusal.value.reason == reason
    assert door.people() == ["cori", "john"]


def two_thirds(data):
    return data[: len(data) * 2 // 3]


def opus_with_a_long_tag(samples, folder):
    with soundfile.SoundFile(folder / "take.opus", "w", RATE, 1, "OPUS", format="OGG") as file:
        file.comment = "x" * 3000
        file.write(samples)
    return folder / "take.opus"


def eleven_minutes(_, folder):
    path, size = wav_with_lengths(0xFFFFFFFF, 0xFFFFFFFF)(np.zeros(1), folder), 2 * 660 * RATE
    os.truncate(path, size)
    return path


BAD = {
    "empty file": (edited(saved("wav"), lambda _: b""), "empty"),
    "header alone": (lambda _, folder: saved("wav")(np.zeros(0), folder), "empty"),
    "text": (edited(saved("mp3"), lambda _: b"not audio\n" * 500), "not a readable audio file"),
    "half a header": (edited(saved("wav"), lambda b: b[:20]), "not a readable audio file"),
    **{
        f"cut {kind}": (edited(saved(kind), two_thirds), "cut off")
        for kind in ("wav", "flac", "ogg", "mp3", "aiff", "au")
    },
    "ogg cut at a page": (edited(saved("ogg"), lambda b: b[: b.rfind(b"OggS")]), "cut off"),
    "cut opus": (edited(FORMS["opus"], lambda b: b[:-100]), "cut off"),
    "cut opus with a long tag": (edited(opus_with_a_long_tag, lambda b: b[: b.rfind(b"OggS")]), "cut off"),
    "missing": (lambda _, folder: folder / "nothing.wav", "No such file"),
    "folder": (lambda _, folder: folder, "directory"),
    "6 kHz": (saved("wav", rate=6000), "6000 Hz audio"),
    "NaN in a file": (lambda x, folder: saved("wav", "FLOAT")(np.r_[x, np.nan], folder), "NaN"),
    "NaN in one channel": (array(lambda x: np.c_[x, x * np.nan], 48000), "NaN"),
    "overflow": (array(lambda x: x.astype(float) * 1e300), "infinite"),
    "no samples": (array(lambda x: x[:0]), "empty"),
    "channels first": (array(lambda x: np.stack([x, x])), "transpose"),
    "one channel first": (array(lambda x: x[None]), "transpose"),
    **{
        kind.__name__: (array(lambda x, kind=kind: kind((x * 32767).astype("<i2").tobytes())), "frombuffer")
        for kind in (bytes, bytearray, memoryview)
    },
    "a file's bytes": (lambda *_: JOHN[3].read_bytes(), "BytesIO"),
    "text file object": (lambda *_: io.StringIO("RIFF"), "binary mode"),
    "cut wav object": (in_memory(edited(saved("wav"), two_thirds)), "cut off"),
    "cut ogg object": (in_memory(edited(saved("ogg"), two_thirds)), "cut off"),
    "cut 24 bits": (edited(FORMS["24 bits under zeros"], two_thirds), "cut off"),
    "m4a": (edited(saved("wav"), lambda b: b"\0\0\0\x1cftypM4A " + b[44:]), "M4A.*ffmpeg"),
    "webm object": (in_memory(edited(saved("wav"), lambda b: b"\x1a\x45\xdf\xa3" + b[44:])), "WebM.*ffmpeg"),
    "flac in ogg": (edited(saved("ogg"), lambda b: b[:28] + b"\x7fFLAC" + b[33:]), "FLAC in Ogg.*ffmpeg"),
    "aac in caf": (edited(saved("caf"), lambda b: b.replace(b"lpcm", b"aac ")), "compressed CAF.*ffmpeg"),
    "complex": (array(lambda x: x * 1j), "integers or floats"),
    "no rate": (lambda x, _: x, "samples, rate"),
    "rate first": (lambda x, _: (RATE, x), "sample rate"),
    "NaN rate": (lambda x, _: (x, np.nan), "sample rate"),
    "long file": (eleven_minutes, "10 minutes"),
    "long array": (array(lambda x: np.broadcast_to(x[:1], 601 * RATE)), "10 minutes"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_audio_is_a_one_line_error_that_changes_nothing(door, store, tmp_path, case):
    make, cause = BAD[case]
    audio, before = make(read(JOHN[3]), tmp_path), store.read_bytes()
    descriptors = len(list(Path("/dev/fd").iterdir()))
    with pytest.raises(AudioError, match=cause) as error:
        door.verify("john", audio)
    assert "\n" not in str(error.value)
    if case != "folder":
        with pytest.raises(AudioError):
            door.enroll("john", [*JOHN[:2], audio], replace=True)
    assert store.read_bytes() == before
    assert len(list(Path("/dev/fd").iterdir())) <= descriptors
