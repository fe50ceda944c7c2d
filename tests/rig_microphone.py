"""Through PortAudio and a PulseAudio null sink, in real time. tools/check_door.sh runs it."""

import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soxr
from doors import Running, pcm, wait_until
from helpers import CORI, JOHN, RATE, STRANGER, read

from edgesv.audio.sources import Block
from edgesv.cli import main
from edgesv.devices.microphone import Microphone, MicrophoneSettings
from edgesv.verifier import handle_of

RECOVERY_SECONDS = 5


class Room:
    def __init__(self, folder):
        self.folder, self.server = folder, None

    def start(self, rate=RATE, channels=1):
        self.rate, self.channels = rate, channels
        options = "-n --daemonize=no --exit-idle-time=-1 --use-pid-file=no --disable-shm=yes --realtime=no"
        sink = f"module-null-sink sink_name=mic format=s16le rate={rate} channels={channels} norewinds=1"
        socket = f"module-native-protocol-unix socket={self.folder}/native"
        self.server = subprocess.Popen(["pulseaudio", *options.split(), "-L", sink, "-L", socket])
        wait_until(lambda: not subprocess.run(["pactl", "info"], capture_output=True).returncode)

    def stop(self):
        self.server.kill()
        self.server.wait()

    def say(self, path):
        """In stereo, the first channel carries someone else, as an array's loopback would."""
        samples = read(path)
        if self.channels == 2:
            samples = np.stack([np.resize(read(JOHN[0]), len(samples)), samples], 1)
        command = [
            "pacat",
            "-d",
            "mic",
            f"--rate={self.rate}",
            f"--channels={self.channels}",
            "--format=s16le",
        ]
        subprocess.run(command, input=pcm(soxr.resample(samples, RATE, self.rate)), check=True, timeout=30)


@pytest.fixture
def room(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("pulse")
    (folder / ".asoundrc").write_text("pcm.!default { type pulse }\nctl.!default { type pulse }\n")
    for name, value in (
        ("HOME", folder),
        ("XDG_RUNTIME_DIR", folder),
        ("PULSE_SERVER", f"unix:{folder}/native"),
    ):
        monkeypatch.setenv(name, str(value))
    yield (room := Room(folder))
    room.stop()


def converse(room, arguments, paths):
    """Answers each prompt with the next recording, and returns the exit status."""
    with subprocess.Popen(
        [sys.executable, "-m", "edgesv", *arguments], stderr=subprocess.PIPE, text=True
    ) as run:
        paths = iter(paths)
        for line in run.stderr:
            print(line)
            if "Say" in line and (path := next(paths, None)):
                room.say(path)
    return run.returncode


@pytest.mark.parametrize(("rate", "channels"), [(RATE, 1), (48000, 2)])
def test_enrol_accept_and_reject(room, store, rate, channels):
    room.start(rate, channels)
    options = ["--store", str(store), "--device", "pulse", "--rate", str(rate), "--channel", str(channels)]
    # On a busy machine a take may have a gap, and is asked for again.
    assert converse(room, ["enroll", "cori", "--takes", "3", *options], CORI[:3] * 3) == 0
    assert converse(room, ["verify", "cori", *options], CORI[3:]) == 0
    assert converse(room, ["identify", *options], STRANGER[3:]) == 1


def children(pid):
    return "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()


def resident_megabytes(pid):
    """With its child. A file that both map, such as Python itself, is in memory once."""
    resident = Counter()
    for process in pid, *children(pid):
        own, maps = Counter(), Path(f"/proc/{process}/smaps").read_text()
        for file, size in re.findall(r"(?m)^\w+-\w+(?: \S+){4} *(.*)\n(?:.*\n)+?Rss: +(\d+)", maps):
            own[file if file.startswith("/") else process] += 1024 * int(size)
        resident |= own
    return resident.total() / 1e6


def test_it_waits_for_a_microphone_and_outlives_a_kill_and_a_stall(room, broker, door, store):
    def recovers(bring_back):
        run.events.next("microphone_lost")
        bring_back()
        start = time.monotonic()
        run.events.next("microphone")
        print(f"recovered in {time.monotonic() - start:.1f} s")
        assert time.monotonic() - start < RECOVERY_SECONDS
        room.say(CORI[3])
        assert run.events.next("decision")["name"] == "cori"

    with Running("--config", broker.config(store)) as run:
        recovers(room.start)
        room.stop()
        recovers(room.start)
        room.server.send_signal(signal.SIGSTOP)
        recovers(lambda: room.server.send_signal(signal.SIGCONT))
        print(f"{resident_megabytes(run.pid):.1f} MB resident, with MQTT over TLS")
        assert resident_megabytes(run.pid) <= 80
        (capture,) = children(run.pid)
        assert not re.search("libavutil|libglib", Path(f"/proc/{capture}/maps").read_text())  # FFmpeg's

        run.send_signal(signal.SIGSTOP)
        time.sleep(3.5)
        run.send_signal(signal.SIGCONT)
        wait_until(lambda: run.events.next("overflow")["late"])

        room.server.send_signal(signal.SIGSTOP)
        run.terminate()
        assert run.wait(20) == 0


def test_the_door_hears_its_own_speaker_and_takes_none_of_it(room, door, store):
    """Its request is the resident's own phrase, played into its microphone."""
    room.start()
    (store.parent / "sounds").mkdir()
    shutil.copy(CORI[0], store.parent / "sounds/speak.flac")
    config = store.parent / "door.toml"
    config.write_text(f'store = "{store.name}"\n[feedback]\nspeaker = "default"\nsounds = "sounds"')
    with Running("--config", config) as run:
        run.events.next("microphone")
        assert main(["claim", "cori", "--config", str(config)]) == 0
        assert [run.events.get(timeout=20)["event"] for _ in range(2)] == ["claim", "speaker"]
        room.say(STRANGER[3])
        decision = run.events.next("decision")
    assert (decision["unlock"], decision["tries_left"]) == (False, 2)
    assert decision["speech_seconds"] == pytest.approx(door.identify(STRANGER[3]).speech_seconds, abs=0.2)


def test_a_block_tells_when_it_was_recorded(room, door):
    room.start()
    before = time.monotonic()
    with closing(
        Microphone(MicrophoneSettings(), handle_of(door).setup.frontend, persist=False).listen()
    ) as source:
        block = next(item for item in source if isinstance(item, Block))
    assert before < block.recorded_at < time.monotonic()


def test_another_microphone_never_stands_in(room, door, store, capsys):
    room.start()
    assert main(["identify", "--store", str(store), "--device", "USB"]) == 2
    assert "no microphone matches 'USB'" in capsys.readouterr().err
    assert main(["doctor", "--store", str(store)]) == 0
    assert "'pulse'" in capsys.readouterr().out
