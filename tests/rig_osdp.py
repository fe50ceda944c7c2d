"""A reader and a panel on pseudo-terminals, in real time. tools/check_door.sh runs it."""

import os
import signal
import time
import tty
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import osdp
import pytest
from doors import Running
from helpers import CORI, STRANGER
from osdp_peers import KEY, Cable, card, panel_on, reader_on, wiegand

from edgesv import Error
from edgesv.cli import main
from edgesv.devices.panel import Panel
from edgesv.devices.readers import make_reader
from edgesv.devices.watching import probe
from edgesv.live.config import load_config

CARD = card(wiegand(1234567))


@pytest.fixture
def site(door, store):
    """A config, and the far ends of its two lines."""
    door.update("cori", badges=["0001234567", "42", "56:04A1B2C3D4E5F6"])
    (store.parent / "key").write_text(f"{KEY.hex()}\n")
    with ExitStack() as lines:
        text, cables = f'store = "{store.name}"\n[door]\nhands_free = false\n[feedback]\nreader = true\n', []
        for table in '[reader]\nkind = "osdp"', "[panel]":
            far, near = os.openpty()
            tty.setraw(near)
            lines.callback(os.close, far)
            lines.callback(os.close, near)
            cables.append(Cable(far))
            text += f'{table}\ndevice = "{os.ttyname(near)}"\nkey_file = "key"\n'
        (store.parent / "door.toml").write_text(text)
        yield str(store.parent / "door.toml"), *cables


def unlocks(run, take=CORI[3]):
    run.events.next("claim")
    time.sleep(0.3)  # the buzzer
    run.say(take)
    return run.events.next("decision")["unlock"]


def test_a_badge_reaches_the_panel_only_with_its_voice_and_only_at_once(site):
    config, to_reader, to_panel = site
    with reader_on(to_reader) as reader, Running("--config", config, "--input", "-") as run:
        run.events.next("reader")
        with panel_on(to_panel) as panel:
            assert panel.sc_wait_all()
            reader.submit_event(CARD)
            assert not unlocks(run, STRANGER[3]) and not panel.get_event(0, 0.2)
            assert reader.get_command().temporary.on_color == osdp.LEDColor.Amber
            for shown in CARD, osdp.events.KeyPress(data=b"42\r"), card(f"{0x04A1B2C3D4E5F6:056b}"):
                reader.submit_event(shown)
                assert unlocks(run) and panel.get_event(0) == shown
                assert run.events.next("badge_passed")["name"] == "cori"
            main(["claim", "--badge", "42", "--config", config])
            assert unlocks(run) and panel.get_event(0) == card(wiegand(42, 34))
            main(["claim", "cori", "--config", config])
            assert unlocks(run) and "by name" in run.events.next("error")["message"]

            reader.submit_event(CARD)
            to_panel.is_cut = True
            assert unlocks(run) and "not passed on" in run.events.next("error")["message"]
            to_panel.is_cut, to_reader.is_cut = False, True
            reader.submit_event(CARD)
            run.events.next("reader_lost", 5)
            assert not panel.get_event(0, 0.1)
        to_reader.is_cut = False
        assert run.events.next("claim_refused", 5)["reason"] == "stale"
        run.events.next("reader", 5)

        with reader.lock:
            time.sleep(0.15)  # so that the door stops with a poll under way
            run.send_signal(signal.SIGSTOP)
            os.waitpid(run.pid, os.WUNTRACED)
            reader.ctx.refresh()  # answers it. A card in that answer would be dropped with its session
            reader.submit_event(CARD)
        time.sleep(2.2)
        run.send_signal(signal.SIGCONT)
        while not (event := run.events.get(timeout=10))["event"].startswith("claim"):
            pass
        assert event["reason"] == "stale"
        run.terminate()
        assert run.wait(20) == 0


@pytest.mark.parametrize("key", [KEY, None], ids=["keyed", "plain"])
def test_only_the_secure_channel_will_do(site, key):
    config, to_reader, to_panel = load_config(site[0]), *site[1:]
    devices = make_reader(config.reader, (shown := []).append), Panel(config.panel, print)
    with reader_on(to_reader, key) as reader, panel_on(to_panel, key), ThreadPoolExecutor() as pool:
        reader.submit_event(CARD)
        failures = [future.exception() for future in [pool.submit(probe, one) for one in devices]]
    assert [isinstance(failure, Error) for failure in failures] == [not key] * 2
    assert len(shown) == bool(key)
