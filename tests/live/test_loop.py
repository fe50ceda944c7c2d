"""The loop on recorded audio. rig_microphone.py and rig_mqtt.py run it against real peers."""

import errno
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from copy import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from doors import Running, blocks, claim, decisions, pcm, play, spoken, wait_until
from helpers import CORI, JOHN, RATE, STRANGER, hiss, read
from stores import held, logged, no_room

import edgesv
from edgesv.audio.recordings import from_pipe
from edgesv.audio.utterances import Utterances
from edgesv.cli import dialogue, main
from edgesv.devices.gpio import ButtonSettings, RelaySettings
from edgesv.devices.microphone import MicrophoneSettings
from edgesv.live.claims import DoorSettings
from edgesv.live.config import Config, load_config
from edgesv.live.loop import Loop
from edgesv.live.printer import MOST_WAITING, Printer
from edgesv.verifier import handle_of

EXAMPLES = Path(__file__).parents[2] / "firmware_config"
RELAY = RelaySettings(active_low=True, line=17, pulse_seconds=0.05)


def cut(door, samples, size=1600, rate=RATE):
    cutter = Utterances(handle_of(door).setup.frontend, 0.58)
    return [one.samples for block in blocks(samples, rate, size) for one in cutter.feed(block)]


@pytest.fixture
def config(door, store):
    return Config(str(store))


class Line:
    """Stands in for gpiod's LineRequest, as its documentation describes it. No test drives a real chip."""

    def __init__(self, gpiod, path, config, consumer):
        ((self.line, self.settings),) = config.items()
        self.active = gpiod.line.Value.ACTIVE
        self.levels = [self.level(self.settings.output_value)]
        self.released, self.broken, self.value = False, False, gpiod.line.Value.INACTIVE

    def level(self, value):
        return int((value == self.active) != self.settings.active_low)

    def set_value(self, line, value):
        assert line == self.line and not self.released
        if self.broken:
            raise OSError(errno.EIO, "Input/output error")
        self.levels.append(self.level(value))

    def get_value(self, line):
        return self.value

    def release(self):
        self.released = True


@pytest.fixture
def lines(monkeypatch):
    gpiod, made = pytest.importorskip("gpiod"), []
    monkeypatch.setattr(gpiod, "request_lines", lambda *a, **k: made.append(Line(gpiod, *a, **k)) or made[-1])
    return made


def test_utterances_keep_onsets_whatever_the_blocks_level_or_offset(door):
    samples = spoken(CORI[3], JOHN[3])
    whole = cut(door, samples, len(samples))
    assert len(whole) == 2
    assert all(map(np.array_equal, whole, cut(door, samples, 97)))
    for part, path in zip(whole, (CORI[3], JOHN[3]), strict=True):
        assert np.sum(part**2) == pytest.approx(np.sum(read(path) ** 2), rel=0.002)
    assert list(map(len, cut(door, samples * np.float32(0.01) + np.float32(0.05)))) == list(map(len, whole))


def test_a_word_at_the_very_start_is_kept(door):
    time = np.arange(RATE // 4) / RATE
    word = 0.3 * (120 * time % 1 - 0.5) * np.exp(-4 * time)
    samples = np.concatenate([word, np.zeros(RATE // 4), read(CORI[3]), np.zeros(RATE)], dtype=np.float32)
    (heard,) = cut(door, samples + hiss(len(samples) / RATE, 1e-4))
    assert np.sum(heard**2) == pytest.approx(np.sum(samples**2), rel=0.002)


def test_steps_in_the_noise_and_clicks_are_no_utterance(door):
    rumble = np.convolve(hiss(3, 0.1), np.ones(40, np.float32), "same")
    samples = np.concatenate([hiss(3, 1e-3), hiss(3, 0.05), rumble, hiss(3, 0.01)])
    samples[RATE] = 1
    assert cut(door, samples) == []


def test_clatter_after_the_last_word_does_not_delay_the_end(door):
    samples = spoken(CORI[3])
    samples += hiss(len(samples) / RATE, 0.003, 1)
    (alone,) = cut(door, samples)
    last_word, time = np.flatnonzero(np.abs(samples) > 0.03)[-1], np.arange(RATE // 5) / RATE
    samples[last_word + RATE // 4 :][: len(time)] += (
        0.05 * np.sin(2 * np.pi * 1500 * time) * np.exp(-8 * time)
    )
    assert [len(part) for part in cut(door, samples)] == [len(alone)]


def test_a_drawn_out_vowel_is_no_new_background(door):
    vowel = 0.3 * (120 * np.arange(round(0.42 * RATE)) / RATE % 1 - 0.5)
    samples = np.concatenate([np.zeros(2 * RATE), vowel, read(CORI[3]), np.zeros(2 * RATE)], dtype=np.float32)
    (heard,) = cut(door, samples + hiss(len(samples) / RATE, 1e-4))
    assert np.sum(heard**2) == pytest.approx(np.sum(samples**2), rel=0.002)


def test_endless_talk_is_cut(door):
    talk = np.concatenate([read(path) for path in CORI + JOHN] * 2)
    lengths = [len(part) / RATE for part in cut(door, talk)]
    assert lengths and max(lengths) < 11


def test_hands_free_names_people_promptly_and_opens_nothing(config, lines):
    samples = spoken(CORI[3], STRANGER[0], JOHN[3])
    events = play(replace(config, relay=RELAY), samples)
    last_word = np.flatnonzero(np.abs(samples) > 0.01)[-1] / RATE
    assert 0 < events[-1]["position"] - last_word < 0.7
    assert decisions(events, "name", "unlock") == [("cori", False), (None, False), ("john", False)]
    assert set(lines[0].levels) == {1}


def test_a_confirmed_claim_pulses_the_relay_once(config, lines):
    def ended(_):
        wait_until(lambda: lines[0].levels == [1, 0, 1])

    steps = claim("cori"), spoken(STRANGER[0], CORI[3]), ended, spoken(CORI[3])
    events = play(replace(config, relay=RELAY), *steps)
    assert decisions(events, "claimed", "unlock", "tries_left") == [
        (True, False, 2),
        (True, True, 0),
        (False, False, 0),
    ]
    assert (lines[0].levels, lines[0].released) == ([1, 0, 1, 1], True)


@pytest.mark.parametrize("way_out", [KeyboardInterrupt, ZeroDivisionError, signal.SIGTERM, signal.SIGHUP])
def test_every_way_out_releases_the_relay(config, lines, way_out):
    def leave(_):
        assert lines[0].levels == [1, 0]
        if isinstance(way_out, type):
            raise way_out
        signal.raise_signal(way_out)

    if not isinstance(way_out, type) and signal.getsignal(way_out) != signal.SIG_DFL:
        pytest.skip("the signal is taken")
    config = replace(config, relay=replace(RELAY, pulse_seconds=30))
    try:
        events = play(config, claim("cori"), spoken(CORI[3]), leave, spoken(CORI[3]))
        assert len(decisions(events)) == 1
    except (KeyboardInterrupt, ZeroDivisionError) as error:
        assert type(error) is way_out
    assert (lines[0].levels, lines[0].released) == ([1, 0, 1], True)


def test_a_relay_that_fails_stops_the_loop(config, lines):
    with pytest.raises(edgesv.Error, match="line 17"):
        play(
            replace(config, relay=RELAY),
            lambda _: setattr(lines[0], "broken", True),
            claim("cori"),
            spoken(CORI[3]),
        )
    assert lines[0].released


def test_a_missing_chip_is_named(config, tmp_path):
    pytest.importorskip("gpiod")
    with pytest.raises(edgesv.Error, match="no-chip"):
        Loop(replace(config, relay=replace(RELAY, chip=str(tmp_path / "no-chip"))), print)


def test_a_missing_line_is_not_blamed_on_the_chip(config, store, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOENT, "No such file or directory")

    monkeypatch.setattr(pytest.importorskip("gpiod"), "request_lines", refuse)
    with pytest.raises(edgesv.Error, match="no such line"):
        Loop(replace(config, relay=replace(RELAY, chip=str(store), line="GPIO99")), print)


def test_a_claim_expires_runs_out_and_gives_way(config):
    def refused(loop):
        with pytest.raises(edgesv.UnknownPersonError):
            loop.claim("1234")

    config = replace(config, door=DoorSettings(hands_free=False, claim_seconds=3, tries=2))
    steps = claim("cori"), hiss(4, 1e-4), spoken(CORI[3])
    steps += claim("cori"), spoken(JOHN[3], JOHN[3], CORI[3]), claim("cori"), refused, spoken(CORI[3])
    events = play(config, *steps)
    kinds = "ready claim claim_expired claim decision decision claim claim_refused"
    assert [event["event"] for event in events] == kinds.split()
    assert not any(event.get("unlock") or "1234" in str(event) for event in events)


def test_with_a_button_it_listens_only_after_a_press(config, lines):
    def press(_):
        lines[0].value = lines[0].active

    events = play(replace(config, button=ButtonSettings(27)), spoken(CORI[3]), press, spoken(JOHN[3]))
    assert decisions(events, "name") == [("john",)]


def test_enrolment_and_removal_count_from_the_next_attempt(door, config):
    steps = lambda _: door.enroll("new", STRANGER[:3]), spoken(STRANGER[3])
    steps += claim("cori"), lambda _: door.remove("cori"), spoken(CORI[3], CORI[3])
    events = play(config, *steps)
    assert decisions(events, "name") == [("new",), (None,)]


def with_gap(samples, seconds):
    return (block._replace(gap=number == seconds * 10) for number, block in enumerate(blocks(samples)))


def test_audio_with_a_gap_neither_teaches_nor_enrols(door, config, capsys):
    events = play(config, with_gap(spoken(CORI[0]), 2), spoken(CORI[0]))
    assert decisions(events, "outcome", "learnt") == [("accept", False), ("accept", True)]
    person = dialogue.enroll(
        door.stored_setup(), door.begin_enrollment("new", RATE), with_gap(spoken(*STRANGER), 2), 0.58
    )
    assert person.takes == 3
    assert "lost part" in capsys.readouterr().err


@pytest.mark.parametrize("lost", [{"event": "microphone_lost"}, {"event": "overflow", "late": True}])
def test_a_lost_microphone_or_a_frozen_loop_drops_the_utterance(config, lost):
    assert decisions(play(config, spoken(CORI[3])[: -RATE * 3 // 2], [lost], hiss(2, 1e-4))) == []


def test_the_watchdog_is_fed_only_while_healthy(config, store, tmp_path, monkeypatch):
    def heard():
        states = set()
        while True:
            try:
                states.add(manager.recv(99))
            except BlockingIOError:
                return states

    def expect(*states):
        return lambda _: found.append(heard() == set(states))

    def swap(_):
        (tmp_path / "other").write_bytes(store.read_bytes())
        (tmp_path / "other").replace(store)

    found, quiet = [], hiss(0.3, 1e-4)
    monkeypatch.setattr("edgesv.live.loop._WATCHDOG_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("notify")
        manager.setblocking(False)
        steps = [None] * 3, expect(b"READY=1"), quiet, expect(b"WATCHDOG=1")
        events = play(config, *steps, swap, spoken(CORI[3]), lambda _: heard(), quiet, expect())
    assert found == [True] * 3
    assert decisions(events) == [] and "replaced" in events[1]["message"]


def test_a_faulty_callback_does_not_stop_the_door(config, caplog):
    with Loop(config, lambda event: 1 / 0) as loop:
        loop.run(blocks(spoken(CORI[3], JOHN[3])))
    assert len(caplog.records) == 3


@pytest.mark.parametrize("blocking", [True, False])
def test_a_reader_who_stalls_misses_events_and_holds_nothing_up(blocking):
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)
    printer, total = Printer(writing), 2 * MOST_WAITING
    for number in range(total):
        printer.print({"event": "claim", "number": number})
    with os.fdopen(reading) as pipe:
        events, told = [], 0
        while told < total:  # with no further event to bring the count
            events.append(json.loads(pipe.readline()))
            told += events[-1].get("count", 1)
        printer.close()
        os.close(writing)
        assert (told, pipe.read()) == (total, "")
    assert events[0]["number"] == 0 and "dropped" in {event["event"] for event in events}
    assert len(events) > MOST_WAITING


def test_events_that_could_not_be_written_are_counted(tmp_path):
    with (path := tmp_path / "events").open("wb") as file:
        printer = Printer(file.fileno())
        with no_room(5):
            printer.print({"event": "claim"})
            wait_until(lambda: printer._failure)
        printer.close({"event": "stopped"})
    _, dropped, stopped = path.read_text().splitlines()
    assert (json.loads(dropped)["count"], json.loads(stopped)) == (1, {"event": "stopped"})


def test_sigterm_ends_a_loop_whose_reader_has_stalled_however_often_it_comes(door, store):
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    command = [sys.executable, "-m", "edgesv", "run", "--store", store, "--input", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=writing) as run:
        try:
            run.stdin.write(pcm(np.r_[spoken(CORI[3]), hiss(3, 1e-4)]))  # more than the pipe holds
            run.stdin.flush()
            with held(store):
                for _ in range(25):
                    run.terminate()
                    time.sleep(0.02)
            assert wait_until(lambda: run.terminate() or run.poll() is not None)
        finally:
            run.kill()
            os.close(reading)
            os.close(writing)
    assert (run.returncode, logged(door, "decision", "name")) == (0, [("cori",)])


def test_on_a_full_disk_the_doctor_and_the_loop_fail(door, store, tmp_path, capsys):
    soundfile.write(path := tmp_path / "in.wav", spoken(CORI[3]), RATE)
    where = ["--store", str(store), "--input", str(path)]
    with no_room():
        assert main(["doctor", *where]) == 2
        run = subprocess.run([sys.executable, "-m", "edgesv", "run", *where], capture_output=True, text=True)
    assert re.search("failed +store", capsys.readouterr().out)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "1 line of the audit log could not be saved" in run.stdout


def test_the_kiosk_runs_on_a_pc_from_an_empty_store_at_the_config_s_rate(tmp_path):
    config = tmp_path / "kiosk.toml"
    config.write_text(
        (EXAMPLES / "kiosk.toml").read_text().replace("[microphone]", "[microphone]\nrate = 48000")
    )
    assert main(["init", "--config", str(config)]) == 0
    with Running("--config", config, "--input", "-") as run:
        for reason in "nobody_enrolled", None:
            run.stdin.write(pcm(soxr.resample(spoken(CORI[3]), RATE, 48000)))
            run.stdin.flush()
            assert run.events.next("decision")["reason"] == reason
            assert main(["enroll", "cori", *map(str, CORI[:3]), "--replace", "--config", str(config)]) == 0
        run.stdin.close()
        assert run.events.next("stopped") and run.wait(20) == 0


def test_the_program_takes_stdin_and_claims(door, store, tmp_path, capsys):
    name = '-Zoë "#/+"'
    door.enroll(name, STRANGER[:3])
    deep = tmp_path / ("d" * 120)  # past the length of a socket's address
    deep.mkdir()
    (tmp_path / "door.toml").write_text(f'store = "{store.name}"\nsocket = "{deep.name}/s"')
    where = ["--config", str(tmp_path / "door.toml")]
    with Running(*where, "--input", "-") as run:
        run.events.next("ready")
        assert main(["claim", *where, "nobody"]) == 2
        assert main(["claim", *where, "--", name]) == 0
        assert main(["run", *where, "--input", str(CORI[3])]) == 2
        run.say(STRANGER[3])
        decision = run.events.next("decision")
        assert (decision["name"], decision["unlock"]) == (name, True)
        run.stdin.close()
        assert run.wait(20) == 0
    assert main(["claim", *where, "cori"]) == 2
    assert re.search("nobody named.*\n.*another.*\n.*cannot reach", capsys.readouterr().err)


def test_commands_hear_a_file_in_place_of_the_microphone(store, tmp_path, capsys):
    def recorded(*paths):
        samples = soxr.resample(spoken(*paths), RATE, 48000)
        soundfile.write(tmp_path / "in.wav", np.stack([0 * samples, samples], 1), 48000, "FLOAT")
        return ["--store", str(store), "--input", str(tmp_path / "in.wav"), "--channel", "2"]

    assert main(["enroll", "cori", *recorded(*CORI[:2])]) == 2
    assert main(["enroll", "cori", *recorded(*CORI[:3])]) == 0
    assert main(["verify", "cori", *recorded(CORI[3])]) == 0
    assert main(["identify", *recorded(STRANGER[3])]) == 1
    assert main(["identify", *recorded()]) == 3
    assert main(["run", *recorded(), "--channel", "3"]) == 2
    capsys.readouterr()
    assert main(["doctor", "--json", *recorded(CORI[3]), "--channel", "1"]) == 0
    assert "digital silence" in json.loads(capsys.readouterr().out)["findings"][-2]["message"]


def test_any_command_takes_the_store_the_rate_and_the_microphone_from_the_config(
    door, store, tmp_path, capsys
):
    def answer(*arguments):
        main([*map(str, arguments), "--json", "--config", str(tmp_path / "door.toml")])
        out, error = capsys.readouterr()
        return json.loads(out) if out else error

    assert "cannot read" in answer("list")
    (tmp_path / "door.toml").write_text(
        f'store = "{store.name}"\nfalse_accept_rate = 0.0001\n[microphone]\nchannel = 2'
    )
    assert len(answer("list")) == 2
    assert "other.db" in answer("list", "--store", tmp_path / "other.db")
    usual = door.verify("cori", CORI[3]).threshold
    assert answer("verify", "cori", CORI[3])["threshold"] > usual
    assert answer("verify", "cori", CORI[3], "--false-accept-rate", 0.001)["threshold"] == usual
    for command in ("enroll", "new"), ("verify", "cori"):
        assert "no channel 2" in answer(*command, "--input", CORI[3])


def test_a_stereo_file_is_heard_as_verify_hears_it(door, store, tmp_path, capfd):
    samples, path = spoken(CORI[3]), str(tmp_path / "in.wav")
    soundfile.write(path, np.c_[hiss(len(samples) / RATE, 0.01), samples], RATE)
    score = door.identify(path).score  # first, since the loop learns
    assert main(["run", "--store", str(store), "--input", path]) == 0
    heard = decisions(map(json.loads, capfd.readouterr().out.splitlines()), "name", "score")
    assert heard == [("cori", pytest.approx(score, rel=0.05))]


def test_unfit_input_is_refused_before_ready(door, store, tmp_path, capfd):
    soundfile.write(narrow := str(tmp_path / "in.wav"), np.zeros(99), 6000)
    for cause, *options in [
        ("6000 Hz", "--input", narrow),
        ("6000 Hz", "--input", "-", "--rate", "6000"),
        ("6000 Hz", "--rate", "6000"),
        ("No such file", "--input", narrow + "x"),
        ("no channel 2", "--input", str(CORI[3]), "--channel", "2"),
        ("its own rate", "--input", str(CORI[3]), "--rate", "48000"),
    ]:
        assert main(["run", "--store", str(store), *options]) == 2
        out, error = capfd.readouterr()
        assert not out and cause in error


def test_a_wav_on_stdin_must_be_what_the_rate_says(door, tmp_path):
    soundfile.write(tmp_path / "in.wav", np.zeros(99), 48000)
    with (tmp_path / "in.wav").open("rb") as file:
        assert len(list(from_pipe(file.fileno(), 48000, handle_of(door).setup.frontend))) == 1
        file.seek(0)
        with pytest.raises(edgesv.AudioError, match="WAV"):
            list(from_pipe(file.fileno(), RATE, handle_of(door).setup.frontend))
    with CORI[3].open("rb") as file, pytest.raises(edgesv.AudioError, match="compressed"):
        list(from_pipe(file.fileno(), RATE, handle_of(door).setup.frontend))


def test_without_portaudio_the_package_is_named(door, store, tmp_path, monkeypatch, capsys):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    for command in "run", "identify", "doctor":
        assert main([command, "--store", str(store)]) == 2
        assert "libportaudio2" in "".join(capsys.readouterr())
    assert "sounddevice" not in sys.modules


# Stands in for sounddevice, to be what a null sink cannot: a noisy card that has one rate, and overflows.
FUSSY_CARD = """
import os, sys, types
os.write(1, b"a plugin's greeting\\n")
class PortAudioError(Exception): pass
default = types.SimpleNamespace(device=(0, 0))
names = [b"Webcam: Audio (hw:0,0)", b"USB Mic: Audio (hw:3,0)", b"USB Mic: Audio #1 (hw:3,1)", b"Cut \\xc3"]
if os.path.exists(__file__ + ".unplugged"): del names[1]
def query_devices(index=None):
    if index is None: return [query_devices(index) for index in range(len(names))]
    if index == len(names): raise PortAudioError("Error querying device")
    return dict(name=names[index].decode(), index=index, max_input_channels=2, default_samplerate=44100.0)
class RawInputStream:
    def __init__(self, samplerate, blocksize, device, channels, dtype, latency):
        if (samplerate, channels, device) != (44100, 2, 1): raise PortAudioError("Invalid sample rate")
        vars(self).update(samplerate=samplerate, blocksize=blocksize, channels=channels)
    def start(self): self.file = open(__file__ + ".raw", "rb")
    def read(self, frames): return self.file.read(8 * frames) or sys.exit(), self.file.tell() == 80 * frames
"""


def test_a_card_that_refuses_16_khz_with_a_faint_offset_signal(config, tmp_path, monkeypatch):
    samples = soxr.resample(spoken(CORI[3]), RATE, 44100) / 100 + np.float32(0.03)
    np.stack([samples, 0 * samples], 1).tofile(tmp_path / "sounddevice.py.raw")
    (tmp_path / "sounddevice.py").write_text(FUSSY_CARD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def events(device, losses=1):
        def note(event):
            found.setdefault(event["event"], []).append(event)
            if event["event"] == "microphone_lost":
                (tmp_path / "sounddevice.py.unplugged").touch()
                if len(found["microphone_lost"]) == losses:
                    loop.stop()

        found = {}
        (tmp_path / "sounddevice.py.unplugged").unlink(missing_ok=True)
        with Loop(replace(config, microphone=MicrophoneSettings(device)), note) as loop:
            loop.run()
        return {kind: several[-1] for kind, several in found.items()}

    found = events("USB Mic: Audio", losses=2)
    assert (found["microphone"]["rate"], found["decision"]["name"]) == (44100, "cori")
    assert found["overflow"]["count"] >= 1
    assert "no microphone matches" in found["microphone_lost"]["message"]  # although "#1" is still there
    assert "several" in events("usb")["microphone_lost"]["message"]


@pytest.mark.parametrize("name", ["door.toml", "kiosk.toml"])
def test_the_examples_load_as_windows_saves_them_and_with_every_line_in_use(name, tmp_path):
    text, copy = (EXAMPLES / name).read_text(), tmp_path / name
    copy.write_text(text)
    clean = load_config(copy)
    copy.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_config(copy) == clean
    copy.write_text(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", text))
    assert load_config(copy) != clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[rellay]", "'rellay'; did you mean 'relay'"),
        ("[door]\nhandsfree = false", r"\[door\] unknown key 'handsfree'"),
        ("[policy]\nunlock_by_voice_alone = 'false'", "must be true or false"),
        ("[policy]\nlongest_delay_seconds = 10", "first_delay_seconds must not be more"),
        ("[relay]\nline = 17", "active_low is required"),
        ("[relay]\nline = true\nactive_low = true", "line must be"),
        ("[relay]\nline = 1\nactive_low = true\npulse_seconds = inf", "pulse_seconds must be from"),
        ("relay = 17", r"relay must be a \[table\]"),
        ("[microphone]\ndevice = '2'", "must be a name"),
        ("[mqtt]\nhost = 'a'\nid = 'a/#'", "id must be"),
        ("[mqtt]\nhost = 'a'\nca_file = 'a'", "without tls"),
        ("false_accept_rate = nan", "false accept rate"),
        ("store = door.db", "line 1"),
        ("store = 'caf\xe9'", "UTF-8"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, text, message):
    (tmp_path / "door.toml").write_text(text, encoding="latin-1")
    with pytest.raises(edgesv.Error, match=message):
        load_config(tmp_path / "door.toml")


def test_the_documented_examples_run(door, tmp_path, monkeypatch, capsys):
    door.enroll("ana", STRANGER[:3])
    door.backup(tmp_path / "edgesv.db")
    shutil.copy(STRANGER[3], tmp_path / "attempt.wav")
    (tmp_path / "kiosk.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("edgesv.live.loop.Microphone.listen", lambda _: blocks(spoken(CORI[3])))
    for example in re.findall(
        r"(?s)```python\n(.*?)```", (EXAMPLES.parent / "docs/loop.md").read_text("utf-8")
    ):
        exec(example, {})
    assert re.search(r"'accept', 'name': 'cori'.*\nopen 0", capsys.readouterr().out)


def test_speech_before_a_stall_does_not_count_for_a_later_claim(config, monkeypatch):
    monkeypatch.setattr("edgesv.live.loop._STALL_SECONDS", -1)
    speech = np.r_[hiss(1, 1e-4), read(CORI[3])]
    events = play(config, speech, [None], claim("cori"), hiss(2, 1e-4))
    assert decisions(events, "outcome", "claimed", "unlock")[0] == ("accept", False, False)
    assert not any(event.get("unlock") for event in events)
