"""What else a door's microphone hears, and what can go wrong on its way. The ear's training makes its own."""

import io

import numpy as np
import soundfile
import soxr

RATE = 16000


def times(seconds):
    return np.arange(round(seconds * RATE)) / RATE


def noise(samples, seed=0):
    return np.random.default_rng(seed).standard_normal(samples)


def tone(hertz, seconds):
    return np.sin(2 * np.pi * hertz * times(seconds))


def buzz(hertz, seconds):
    return hertz * times(seconds) % 1 - 0.5


def bell(hertz, seconds):
    return sum(tone(hertz * k, seconds) * np.exp(-(2 + k) * times(seconds)) / k for k in (1, 2.76, 5.4))


def tune(seconds, seed=0):
    """Broken chords on a reedy keyboard."""
    notes = 220 * 2 ** (np.random.default_rng(seed).choice([0, 3, 5, 7, 10, 12, 15], round(5 * seconds)) / 12)
    played = [sum(tone(k * note, 0.2) / k for k in range(1, 9)) * np.exp(-6 * times(0.2)) for note in notes]
    return np.concatenate(played)


def in_a_room(sound, seed=0):
    echo = 0.02 * noise(RATE // 4, seed) * np.exp(-times(0.25) / 0.05)
    echo[0] = 1
    size = len(sound) + len(echo)
    return np.fft.irfft(np.fft.rfft(sound, size) * np.fft.rfft(echo, size), size)


_KEYS = (697, 1209), (770, 1336), (852, 1477), (941, 1336)
SOUNDS = {
    "beep": tone(2400, 0.25),
    "keypad": in_a_room(np.concatenate([np.pad(tone(a, 0.12) + tone(b, 0.12), 700) for a, b in _KEYS])),
    "buzzer": in_a_room(buzz(130, 0.7)),
    "doorbell": np.r_[bell(660, 0.6), bell(523, 0.9)],
    "melody": tune(1.6),
    "chirp": np.sin(2 * np.pi * (500 + 2500 * times(0.4)) * times(0.4)),
    "knocks": np.tile(
        tone(180, 0.2) * np.exp(-times(0.2) / 0.03) + noise(3200) * np.exp(-times(0.2) / 0.01), 3
    ),
}


def at_level(sound, speech, decibels):
    return sound * speech.std() / sound.std() * 10 ** (decibels / 20)


def with_hiss(speech, decibels=-45):
    return speech + at_level(noise(len(speech), len(speech)), speech, decibels)


def beside(speech, sound, place="before", decibels=0):
    """The sound comes "before", "after" or "between" the words."""
    power = np.convolve(np.square(speech), np.ones(800), "same")[len(speech) // 4 : len(speech) * 3 // 4]
    at = {"before": 0, "after": len(speech), "between": len(speech) // 4 + power.argmin()}[place]
    joined = np.r_[
        speech[:at], np.pad(at_level(sound, speech, decibels), 1600 + len(speech) % 160), speech[at:]
    ]
    return joined + at_level(noise(len(joined), len(speech)), speech, -50)


def under(speech, sound, decibels):
    """The sound goes on throughout, from a place of its own in each recording."""
    padded = np.pad(speech, RATE // 3)
    return padded + at_level(np.resize(np.roll(sound, 997 * len(speech)), len(padded)), speech, decibels)


def through(speech, low_hz, high_hz):
    hertz = np.fft.rfftfreq(len(speech), 1 / RATE)
    passed = np.fft.rfft(speech) * ((hertz >= low_hz) & (hertz <= high_hz))
    return with_hiss(np.fft.irfft(passed, len(speech)))


def misread(speech, true_rate):
    return with_hiss(soxr.resample(speech, RATE, true_rate))


# What each does to a recording that is then taken for 16 kHz mono.
FAULTS = {
    "48 kHz": lambda x: misread(x, 48000),
    "44.1 kHz": lambda x: misread(x, 44100),
    "32 kHz": lambda x: misread(x, 32000),
    "8 kHz": lambda x: misread(x, 8000),
    "stereo": lambda x: np.c_[x, 0.8 * x].ravel(),
    "8 kHz, each sample twice": lambda x: np.repeat(soxr.resample(x, RATE, 8000), 2),
    "dropouts": lambda x: x * (np.arange(len(x)) % 480 < 280),
}


def telephone(speech, law="ULAW"):
    """As a WAV file of 8 kHz G.711."""
    low = soxr.resample(through(speech, 300, 3400), RATE, 8000)
    soundfile.write(file := io.BytesIO(), low / abs(low).max() / 2, 8000, law, format="WAV")
    return io.BytesIO(file.getvalue())
