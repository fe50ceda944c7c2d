"""Sounds that are not voices, made at random: what keypads, alarms, instruments and doors give off."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from scipy import fft, signal

RATE = 16000
_TUNE_SECONDS = 5
_SUNG = {52, 53, 54, 85, 91, 126}  # General MIDI's choirs, voices and applause


def spread(random, low, high):
    """Even in the logarithm."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _times(seconds):
    return np.arange(max(32, int(seconds * RATE)), dtype=np.float32) / RATE


def curve(random, hz, decibels):
    """A frequency response that wanders by about so much."""
    place, knots = np.log1p(hz / 700), random.integers(4, 24)
    gains = random.normal(0, decibels / 8.686, knots)
    return np.exp(np.interp(place, np.linspace(0, place[-1], knots), gains))


def band(hz, low, high, low_order=2, high_order=4):
    return ((1 + (low / (hz + 1)) ** (2 * low_order)) * (1 + (hz / high) ** (2 * high_order))) ** -0.5


def filtered(sound, response):
    size = fft.next_fast_len(len(sound) + 400, real=True)
    gains = response(fft.rfftfreq(size, 1 / RATE)).astype(np.float32)
    return fft.irfft(fft.rfft(sound.astype(np.float32), size) * gains, size)[: len(sound)]


def _pitch(random, t, hz, moving):
    if not moving:
        return np.full(len(t), hz)
    turn, depth = 2 * np.pi * spread(random, 0.5, 20) * t + random.uniform(0, 7), spread(random, 0.02, 0.7)
    shapes = np.sin(turn), signal.square(turn), signal.sawtooth(turn), t / t[-1] * random.uniform(-4, 4)
    return hz * np.exp(depth * shapes[random.integers(len(shapes))])


def _wave(random, pitch):
    """One timbre at a pitch that may move. The naive waves alias, as a cheap synthesiser's do."""
    turn = 2 * np.pi * np.cumsum(pitch) / RATE
    match random.integers(7):
        case 0 | 1:
            return np.sin(turn)
        case 2:
            return signal.square(turn, random.choice([0.5, random.uniform(0.05, 0.5)]))
        case 3:
            return signal.sawtooth(turn, random.choice([1, 0.5]))
        case 4:
            return np.sin(turn + random.uniform(0.3, 5) * np.sin(turn * random.choice([1, 2, 1.41, 3.5])))
    slope, stride = random.uniform(0, 2), random.integers(1, 3)
    orders = np.arange(1, max(2, min(random.integers(2, 70), RATE / 2 / pitch.max())), stride)
    one = np.linspace(0, 2 * np.pi, 4096, endpoint=False)
    cycle = random.uniform(0.3, 1, len(orders)) / orders**slope @ np.sin(orders[:, None] * one)
    return np.interp(turn, one, cycle, period=2 * np.pi)


def _envelope(random, t):
    edges = np.minimum(t / spread(random, 1e-4, 0.05), (t[-1] - t) / spread(random, 1e-4, 0.05)).clip(0, 1)
    match random.integers(8):
        case 0 | 1:
            return edges * np.exp(-t / t[-1] * random.uniform(1, 7))
        case 2:
            return edges * (1 + random.uniform(0.3, 1) * np.sin(2 * np.pi * spread(random, 3, 120) * t))
        case 3:
            return np.sin(np.pi * t / t[-1]).clip(0) ** random.uniform(0.5, 2)
    return edges


def _beeps(random):
    """From one tone to a melody, in one timbre, with up to three at once."""
    timbre, hz, length = random.integers(1 << 30), spread(random, 50, 5000), spread(random, 0.04, 1.5)
    ratios = [1, *random.uniform(1.02, 2.2, random.choice(3, p=[0.65, 0.27, 0.08]))]
    moving, leap = random.random() < 0.4, random.choice([0, 0.15, 0.4])
    if moving and random.random() < 0.5:  # a siren is most like a voice at a voice's pitch
        hz, ratios = spread(random, 90, 600), [1]
    gap = random.choice([0, 1, 1]) * spread(random, 0.02, 0.3)

    def note():
        t, own, same = _times(length), hz * np.exp(random.normal(0, leap)), np.random.default_rng(timbre)
        pitch = _pitch(same, t, own, moving)
        chord = sum(_wave(np.random.default_rng(timbre), (pitch * ratio).clip(30, 7500)) for ratio in ratios)
        return np.pad(chord * _envelope(same, t), (0, int(gap * RATE)))

    return np.concatenate([note() for _ in range(random.integers(1, 2 + min(12, 1.5 / length)))])


def _struck(random):
    """Strings, bars and bells, whose upper partials die first. Later notes ring over earlier ones."""
    count, hz, ring = random.integers(2, 20), spread(random, 90, 2500), spread(random, 0.05, 1)
    ratios = np.arange(1, count + 1) ** random.choice([1, 1, 1.02, 1.3, 1.6])
    ratios = ratios * np.exp(random.normal(0, random.choice([0, 0, 0.08]), count))
    gains, damping = random.uniform(0.2, 1, count) / ratios ** random.uniform(0, 1.5), random.uniform(0, 1)
    t, beat = _times(min(2, 6 * ring)), int(spread(random, 0.08, 0.7) * RATE)
    notes = random.integers(1, 2 + 2 * RATE // beat)
    sound = np.zeros(len(t) + (notes - 1) * beat)
    for note in range(notes):
        root = hz * 2 ** (random.integers(-7, 8) / 12)
        for ratio, gain in zip(ratios[ratios * root < 7800], gains, strict=False):
            fading = np.exp(-t * np.float32(ratio**damping / ring))
            sound[note * beat :][: len(t)] += gain * fading * np.sin(np.float32(2 * np.pi * root * ratio) * t)
    return sound


def _knocks(random):
    """Knuckles, latches, slams and rattles: a blow, and the modes that it rings."""
    decay, hz = spread(random, 0.002, 0.2), spread(random, 50, 5000)
    t, modes = _times(min(1, 7 * decay)), hz * np.exp(random.normal(0, 0.6, (random.integers(1, 9), 1)))
    noisiness, beat = spread(random, 0.02, 30), spread(random, 0.03, 0.4)
    count = random.integers(1, 2 + 0.8 / beat)
    starts = (np.cumsum(random.uniform(0.8, 1.2, count)) - 0.8) * beat * RATE
    sound = np.zeros(int(starts[-1]) + len(t))
    for start in starts.astype(int):
        blow = filtered(
            random.standard_normal(len(t)), lambda f: band(f, 20, 2 * hz, 1, random.uniform(1, 5))
        )
        ringing = random.random(len(modes)) @ np.sin(2 * np.pi * modes * t)
        sound[start:][: len(t)] += (ringing + noisiness * blow / blow.std()) * np.exp(-t / decay)
    return sound


def _rush(random):
    """Bursts of noise: air, motors, static."""
    t, low = _times(spread(random, 0.08, 2)), spread(random, 20, 3000)
    noise = filtered(random.standard_normal(len(t)), lambda f: band(f, low, low * spread(random, 1.3, 100)))
    whirr = _wave(random, _pitch(random, t, spread(random, 20, 400), random.random() < 0.5))
    return noise * (1 + random.choice([0, 2]) * whirr / np.abs(whirr).max()) * _envelope(random, t)


def synthetic(random):
    """Perhaps through a small loudspeaker, and perhaps too loud for it."""
    sound = random.choice([_beeps, _struck, _knocks, _rush], p=[0.5, 0.17, 0.23, 0.1])(random)
    if random.random() < 0.15:
        sound = np.tanh(sound / np.abs(sound).max() * random.uniform(1, 6))
    if random.random() < 0.5:
        limits = spread(random, 40, 900), spread(random, 2000, 12000)
        sound = filtered(sound, lambda hz: band(hz, *limits) * curve(random, hz, 6))
    return (sound / (sound.std() + 1e-20)).astype(np.float32)


def pop(random):
    """A step in the offset that leaks away, as when a microphone starts. It reaches no room."""
    t, decay = _times(1.5), spread(random, 0.001, 0.3)
    return (np.exp(-t / decay) * np.cos(random.choice([0, spread(random, 10, 200)]) * t)).astype(np.float32)


def drone(random, samples):
    """A whine or a hum that never stops."""
    hz = random.choice([50, 60, 100, 120, *(spread(random, 80, 7000) for _ in range(6))])
    sound = _wave(random, np.full(samples, hz))
    return ((sound - sound.mean()) / sound.std()).astype(np.float32)


def played(soundfont, count, random):
    """Short tunes for one to three sampled instruments, rendered by FluidSynth."""
    from mido import Message, MidiFile, MidiTrack

    programs, events = sorted(set(range(128)) - _SUNG), []
    for tune in range(count):
        start = tune * _TUNE_SECONDS
        for channel in random.choice([0, 1, 2, 3, 4, 9], random.choice([1, 1, 2, 3]), replace=False).tolist():
            program = 0 if channel == 9 else int(random.choice(programs))
            events.append((start, Message("program_change", channel=channel, program=program)))
            centre, beat, hold = random.integers(40, 90), spread(random, 0.1, 1), random.uniform(0.4, 2)
            for time in np.arange(0.01, 4, beat):
                for _ in range(random.choice(4, p=[0.1, 0.6, 0.15, 0.15]) or int(time < beat)):
                    key = {"channel": channel, "note": int(centre + random.integers(-9, 10))}
                    events.append(
                        (start + time, Message("note_on", velocity=random.integers(50, 127), **key))
                    )
                    events.append((start + min(4.5, time + hold * beat), Message("note_off", **key)))
            silence = Message("control_change", channel=channel, control=120)
            events.append((start + _TUNE_SECONDS - 0.02, silence))
    events.sort(key=lambda event: event[0])
    ticks = np.diff([round(960 * time) for time, _ in events], prepend=0).tolist()
    track = MidiTrack(message.copy(time=wait) for (_, message), wait in zip(events, ticks, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        score, recording = Path(folder, "tunes.mid"), Path(folder, "tunes.wav")
        MidiFile(tracks=[track], ticks_per_beat=480).save(score)
        options = "-niq", "-R0", "-C0", "-O", "float", "-r", str(RATE), "-F", recording
        subprocess.run(["fluidsynth", *options, soundfont, score], check=True)
        sound = soundfile.read(recording, dtype="float32")[0].sum(1)
    tunes = np.resize(sound, (count, _TUNE_SECONDS * RATE))
    return [tune / tune.std() for tune in tunes if tune.std() > 1e-5]
