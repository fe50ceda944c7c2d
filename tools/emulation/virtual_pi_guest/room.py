"""What the loopback card hears: faint hiss, and once each, the 16 kHz samples that appear as /run/say."""

import random
import subprocess
from array import array
from pathlib import Path

hiss = array("h", (round(random.gauss(0, 3)) for _ in range(3200))).tobytes()
play = "aplay -q -D plughw:Loopback,0 -t raw -f S16_LE -r 16000 --buffer-time=1000000"
speaker = subprocess.Popen(play.split(), stdin=subprocess.PIPE, bufsize=0, pipesize=4096).stdin
speech = Path("/run/say")
while True:
    speaker.write(hiss)
    if speech.exists():
        samples = speech.read_bytes()
        speech.unlink()
        speaker.write(samples)
