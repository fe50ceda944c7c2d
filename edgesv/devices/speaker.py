"""A loudspeaker, through ALSA's aplay: a process that can be killed, and holds no memory between sounds."""

import shutil
import subprocess
import tempfile
import threading
import time

from ..errors import Error
from ..native.binding import Floats
from .sounds import RATE

_LATE_SECONDS = 3
_STEP_SECONDS = 0.01


class Speaker:
    def __init__(self, device: str, volume: float) -> None:
        if not shutil.which("aplay"):
            raise Error("a speaker needs aplay: sudo apt install alsa-utils")
        self.device, self._volume = device, volume

    def play(self, samples: Floats, cut: threading.Event) -> None:
        """Returns when they have been played, or once `cut` is set."""
        options = f"-q -N -t raw -f S16_LE -c 1 -r {RATE} --buffer-time=200000 --period-time=25000"
        command, deadline = ["aplay", *options.split(), f"--device={self.device}"], time.monotonic()
        deadline += len(samples) / RATE + _LATE_SECONDS
        try:
            with tempfile.TemporaryFile() as sound:  # a pipe would need feeding
                sound.write((32767 * self._volume * samples.clip(-1, 1)).astype("<i2").tobytes())
                sound.seek(0)
                player = subprocess.Popen(
                    command,
                    stdin=sound,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
        except OSError as error:
            raise Error(f"cannot run aplay: {error.strerror}") from None
        while player.poll() is None and not cut.wait(_STEP_SECONDS) and time.monotonic() < deadline:
            pass
        player.kill()
        *_, cause = "it stopped taking audio", *player.communicate()[1].decode(errors="replace").splitlines()
        if player.returncode and not cut.is_set():
            raise Error(f"cannot play on {self.device!r}: {cause}")
