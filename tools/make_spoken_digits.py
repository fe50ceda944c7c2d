"""Synthesises the digits that a door speaks in prompted mode: apt install espeak-ng, and then run this."""

import io
import subprocess

import numpy as np
import soundfile
import soxr

from edgesv.devices.sounds import RATE, SPOKEN_DIGITS


def main():
    SPOKEN_DIGITS.mkdir(parents=True, exist_ok=True)
    for digit in "0123456789":
        command = ["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", digit]
        samples, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)))
        first, *_, last = np.flatnonzero(np.abs(samples) > 0.002)
        word = soxr.resample(samples[first:last], rate, RATE)
        soundfile.write(SPOKEN_DIGITS / f"{digit}.opus", word, RATE, format="OGG", subtype="OPUS")


if __name__ == "__main__":
    main()
