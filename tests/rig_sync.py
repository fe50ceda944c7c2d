"""Sync against a real Mosquitto with TLS. With -s it prints what it measures."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from itertools import takewhile
from pathlib import Path

import pytest
from brokers import HOST
from doors import Events, Running, wait_until
from helpers import JOHN
from rigs.group import contents, enrol, populate

import edgesv
from edgesv.cli import main
from edgesv.live.config import load_config
from edgesv.mqtt.broker import LARGEST_PACKET
from edgesv.sync.keys import make_key
from edgesv.sync.service import Sync, examine


@pytest.fixture
def site(broker):
    """Makes a door, and gives its Verifier and its config file."""
    make_key(broker.folder / "group.key")
    rules = [
        "user door",
        *(f"topic readwrite {topic}" for topic in ("edgesv-sync/site/#", "edgesv/#", "end")),
    ]
    (broker.folder / "rules").write_text("\n".join([*rules, ""]))
    broker.restart_with("acl_file rules")

    def door(name, **choices):
        (config := broker.folder / f"{name}.toml").write_text(
            f'store = "{name}.db"\n[mqtt]\nhost = "{HOST}"\nport = {broker.port}\nid = "{name}"\ntls = true\n'
            'username = "door"\npassword_file = "password"\nca_file = "cert"\n'
            '[sync]\ngroup = "site"\nkey_file = "group.key"\n'
        )
        (verifier := stack.enter_context(edgesv.Verifier(broker.folder / f"{name}.db", **choices))).init()
        return verifier, str(config)

    with ExitStack() as stack:
        yield door


def start(stack, config_file):
    config, events = load_config(config_file), Events()
    (sync := stack.enter_context(closing(Sync(config.sync, config.mqtt, config.store, events.put)))).start()
    return sync, events


def seconds_until(condition, limit=20):
    began = time.monotonic()
    wait_until(condition, limit)
    return time.monotonic() - began


def voices_on(broker):
    client, seen = broker.watch()
    client.publish("end", "")
    kept = iter(lambda: seen.get(timeout=10)["event"], "end")
    return sum("/voice/" in topic for topic in kept)


def test_changes_reach_five_doors_and_an_emptied_broker_is_filled_again(broker, site, capsys):
    (front, *others), configs = zip(*(site(f"door{number}") for number in range(6)), strict=True)
    with ExitStack() as stack:
        syncs, events = zip(*(start(stack, config) for config in configs), strict=True)
        wait_until(lambda: all(sync.status()["in_step"] for sync in syncs))
        times = []
        for change in (
            lambda: enrol(front, "john", "john"),
            lambda: enrol(front, "cori"),
            lambda: front.update("john", badges=["1"]),
            lambda: enrol(front, "cori", "third"),
            lambda: front.remove("cori"),
        ):
            change()
            times.append(seconds_until(lambda: all(contents(door) == contents(front) for door in others)))
        assert max(times) < 2
        wait_until(lambda: [door["state"] for door in syncs[0].status()["doors"]] == ["in step"] * 5)
        assert voices_on(broker) == 1

        broker.stop()
        events[0].next("sync_lost")
        enrol(others[0], "offline")
        broker.start()
        wait_until(lambda: all(door.people() == ["john", "offline"] for door in [front, *others]))
    desk, config = site("desk")
    assert main(["sync", "--config", config, "--once"]) == 0 and desk.verify("john", JOHN[3])
    assert "2 people" in capsys.readouterr().out
    own = load_config(config)
    assert "door0" in examine(own.sync, own.mqtt, own.store)

    odd, config = site("odd", mode="free")
    assert main(["sync", "--config", config, "--once"]) == 2 and odd.people() == []
    assert "another model" in capsys.readouterr().err
    own = load_config(config)
    with pytest.raises(edgesv.Error, match="another model"):
        examine(own.sync, own.mqtt, own.store)
    broker.server.kill()
    assert main(["sync", "--config", config, "--once"]) == 2
    print(f"\nseconds for a change to reach five doors: {', '.join(f'{one:.2f}' for one in times)}")


def test_a_new_door_takes_1000_people_through_a_kill_and_decides_all_the_while(site):
    (desk, desk_config), (door, config) = site("desk"), site("new")
    populate(desk, 1000)
    assert main(["sync", "--config", desk_config, "--once"]) == 0
    enrol(door, "john", "john")
    began, waits = time.monotonic(), []
    command = [sys.executable, "-m", "edgesv", "sync", "--config", config]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as killed:
        try:
            assert json.loads(killed.stdout.readline())["event"] == "sync_connected"
            wait_until(lambda: len(door.people()) > 50)
        finally:
            killed.kill()
    with Running("--config", config, "--input", "-") as run:
        run.events.next("ready")
        while len(door.people()) <= 1000:
            asked = time.monotonic()
            run.say(JOHN[3])
            assert run.events.next("decision")["name"] == "john"
            waits.append(time.monotonic() - asked)
            assert time.monotonic() - began < 60
            time.sleep(0.3)
    seconds = time.monotonic() - began
    assert len(waits) > 3 and len(door.check()) == 1001
    print(
        f"\n1,000 people in {seconds:.1f} s, with {len(waits)} decisions; the slowest took {max(waits):.2f} s"
    )


@pytest.mark.parametrize("events", [False, True])
def test_a_syncing_loop_tells_the_broker_no_name_unless_asked(broker, site, events):
    door, config = site("front")
    door.enroll("johanna", JOHN[:3])
    text = Path(config).read_text()
    Path(config).write_text(text.replace("[mqtt]", "[mqtt]\nevents = true") if events else text)
    client, seen = broker.watch()
    with Running("--config", config, "--input", "-") as run:
        wait_until(lambda: seen.get(timeout=20)["event"] == "edgesv/front/status")
        run.say(JOHN[3])
        assert run.events.next("decision")["name"] == "johanna"
        run.stdin.close()
        run.wait(20)
    client.publish("end", "")
    heard = [
        str(message)
        for message in takewhile(lambda one: one["event"] != "end", iter(lambda: seen.get(timeout=10), None))
    ]
    assert any("johanna" in message for message in heard) == events


def test_doctor_tries_the_group(site, capsys):
    _, config = site("front")
    main(["doctor", "--config", config, "--input", str(JOHN[3]), "--json"])
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [one["status"] for one in findings if one["part"] == "sync"] == ["ok"]


def test_a_message_that_is_too_large_for_a_door_or_for_the_broker(broker, site, capsys):
    door, config = site("front")
    client, _ = broker.watch()
    junk = bytes(LARGEST_PACKET + 1)
    client.publish("edgesv-sync/site/door/junk", junk, qos=1, retain=True).wait_for_publish(10)
    assert main(["sync", "--config", config, "--once"]) == 0
    enrol(door, "cori")
    broker.restart_with("max_packet_size 10000")
    assert main(["sync", "--config", config, "--once"]) == 2
    assert "too large" in capsys.readouterr().err
