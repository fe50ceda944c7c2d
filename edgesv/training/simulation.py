"""A simulated door: a coloured microphone, an echo and noise."""

import numpy as np

from ..native.binding import Doubles

RATE = 16000


class SimulatedDoor:
    """The microphone and the room are fixed. Distance and noise level change with each recording."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._ripple_db = random.normal(0, 6, 16)
        self._low_hz, self._high_hz = random.uniform(100, 400), random.uniform(4500, 7500)
        self._noise_slope = random.uniform(0.3, 1)
        self._echo_seconds = random.uniform(0.25, 0.55)

    def record(self, speech: Doubles) -> Doubles:
        """Takes and gives audio at RATE."""
        random, length = self._random, len(speech) + RATE // 4
        size = 1 << (length + RATE).bit_length()
        hz = np.fft.rfftfreq(size, 1 / RATE) + 1
        ripple = 10 ** (np.interp(hz, np.linspace(0, RATE / 2, len(self._ripple_db)), self._ripple_db) / 20)
        microphone = ripple / np.sqrt((1 + (self._low_hz / hz) ** 4) * (1 + (hz / self._high_hz) ** 8))

        def filtered(sound: Doubles, response: Doubles) -> Doubles:
            return np.fft.irfft(np.fft.rfft(sound, size) * microphone * response)[:length]

        seconds = np.arange(RATE // 2) / RATE
        echo = random.standard_normal(len(seconds)) * 10 ** (-3 * seconds / self._echo_seconds)
        echo *= random.uniform(0.2, 0.6) / np.sqrt(np.square(echo).sum())
        echo[0] = 1
        heard = filtered(speech, np.fft.rfft(echo, size))  # type: ignore[arg-type]
        noise = filtered(random.standard_normal(size), (hz + 200) ** -self._noise_slope)
        return heard + noise * float(heard.std() / noise.std() * 10 ** (-random.uniform(10, 25) / 20))
