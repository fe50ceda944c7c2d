"""Against a real Mosquitto. tools/check_door.sh runs it."""

import json
import signal
import socket
import time
from contextlib import closing, contextmanager

import pytest
from brokers import HOST
from doors import Events, Running
from helpers import CORI, JOHN

from edgesv import Error
from edgesv.cli import main
from edgesv.live.config import load_config
from edgesv.mqtt.broker import probe
from edgesv.mqtt.client import Mqtt
from edgesv.mqtt.home_assistant import discovery


def test_claims_events_discovery_a_restart_a_freeze_and_the_last_will(broker, door, store):
    def next_decision():
        return json.loads(seen.next("edgesv/front/decision")["text"])

    client, seen = broker.watch()
    client.publish("edgesv/front/claim", "cori", qos=1, retain=True).wait_for_publish(10)
    with Running("--config", broker.config(store), "--input", "-") as run:
        entity = json.loads(seen.next("homeassistant/event/edgesv_front/config")["text"])
        assert seen.next(entity["availability_topic"])["text"] == "online"
        client.publish("edgesv/front/claim", "cori", qos=1, retain=True).wait_for_publish(10)
        client.publish("edgesv/front/claim", b"\xff")
        client.publish("edgesv/front/claim", "john")
        assert run.events.next("claim")["name"] == "john"
        run.say(JOHN[3])
        decision = next_decision()
        assert (decision["event_type"], decision["unlock"]) == ("accept", True)
        while (state := json.loads(seen.next("edgesv/front/state")["text"]))["last_person"]["name"] != "john":
            pass
        assert (state["microphone"]["ok"], state["lock_outs"]["count"]) == (True, 0)

        client, late = broker.watch()
        client.publish("end", "")
        retained = {
            event["event"]
            for event in iter(lambda: late.get(timeout=10), {"event": "end", "text": "", "retained": False})
            if event["retained"]
        }
        assert retained == {
            "edgesv/front/status",
            "edgesv/front/claim",
            *discovery(load_config(store.parent / "door.toml").mqtt),
        }

        broker.stop()
        run.events.next("mqtt_lost")
        run.say(CORI[3])
        assert run.events.next("decision")["name"] == "cori"
        run.send_signal(signal.SIGSTOP)  # so that the watcher is there first
        broker.start()
        client, seen = broker.watch()
        run.send_signal(signal.SIGCONT)
        run.events.next("mqtt_connected")
        run.say(JOHN[3])
        assert next_decision()["name"] == run.events.next("decision")["name"] == "john"

        broker.server.send_signal(signal.SIGSTOP)
        run.say(CORI[3])
        assert run.events.next("decision")["name"] == "cori"
        time.sleep(3)
        broker.server.send_signal(signal.SIGCONT)
        run.say(JOHN[3])
        assert next_decision()["name"] == "john"

        run.kill()
        assert seen.next("edgesv/front/status")["text"] == "offline"


def test_a_claim_that_may_have_waited_is_refused(broker, door, store):
    def answer():
        while not (event := run.events.get(timeout=30))["event"].startswith("claim"):
            pass
        return event.get("reason") or event["name"]

    client, seen = broker.watch()
    with Running("--config", broker.config(store), "--input", "-") as run:
        seen.next("edgesv/front/status")
        client.publish("edgesv/front/claim", "cori", qos=1)
        assert answer() == "stale"
        for frozen in broker.server, run:
            frozen.send_signal(signal.SIGSTOP)
            client.publish("edgesv/front/claim", "cori")
            time.sleep(4)
            frozen.send_signal(signal.SIGCONT)
            assert answer() == "stale"
        time.sleep(4)
        client.publish("edgesv/front/claim", "john")
        assert answer() == "john"


def test_a_clean_stop_says_offline(broker, door, store):
    _, seen = broker.watch()
    with Running("--config", broker.config(store), "--input", "-") as run:
        assert seen.next("edgesv/front/status")["text"] == "online"
        run.terminate()
        assert run.wait(20) == 0
        assert seen.next("edgesv/front/status")["text"] == "offline"


@contextmanager
def connection(config):
    events = Events()
    with closing(Mqtt(load_config(config).mqtt, print, events.put)) as mqtt:
        mqtt.start()
        yield mqtt, events


def test_home_assistants_entity_is_never_left_showing_a_decision(broker, store):
    def shown():
        event = json.loads(seen.next(entity["state_topic"])["text"])
        assert event["event_type"] in entity["event_types"]
        return event["event_type"], event["unlock"]

    _, seen = broker.watch()
    with connection(broker.config(store)) as (mqtt, events):
        entity = json.loads(seen.next("homeassistant/event/edgesv_front/config")["text"])
        assert shown() == ("idle", False)
        assert seen.next(entity["availability_topic"])["text"] == "online"
        events.next("mqtt_connected")
        for outcome in "accept", "reject", "retry":
            mqtt.publish({"event": "decision", "outcome": outcome, "unlock": outcome == "accept"})
            assert [shown(), shown()] == [(outcome, outcome == "accept"), ("idle", False)]


def test_no_address_but_the_brokers_is_needed(broker, store, monkeypatch):
    """The unit's IPAddressAllow names no other. on_system.py tries that for real."""
    reached, connect = set(), socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda own, to: reached.add(to) or connect(own, to))
    with connection(config := broker.config(store)) as (_, events):
        events.next("mqtt_connected")
    probe(load_config(config).mqtt)
    assert reached == {(HOST, broker.port)}


def test_the_doctor_logs_in_under_a_home_made_authority(broker, door, store, capsys):
    main(["doctor", "--json", "--config", broker.config(store), "--input", str(CORI[3])])
    assert json.loads(capsys.readouterr().out)["findings"][-1]["message"].startswith("logged in")


def edit(old, new, name="door.toml"):
    def change(broker):
        (path := broker.folder / name).write_text(path.read_text().replace(old, new))

    return change


def misname(broker):
    broker.restart_with(f"listener {broker.port} 127.0.0.3", "certfile signed", "keyfile key")
    edit(HOST, "127.0.0.3")(broker)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (edit('ca_file = "cert"', ""), "certificate verify failed: unable to get local issuer"),
        (misname, "not valid for '127.0.0.3'"),
        (lambda broker: [edit(line, "")(broker) for line in ("tls = true", 'ca_file = "cert"')], "`tls`"),
        (lambda broker: broker.restart_with("cafile cert", "require_certificate true"), "`cert_file`"),
        (edit("pass", "wrong", "password"), "Not authorized"),
        (lambda broker: broker.stop(), "Connection refused"),
    ],
    ids=["untrusted", "misnamed", "no tls", "no certificate", "wrong password", "no broker"],
)
def test_the_loop_and_the_doctor_say_why_they_cannot_log_in(broker, store, spoil, cause):
    config = broker.config(store)
    spoil(broker)
    with connection(config) as (_, events):
        assert cause in events.next("mqtt_lost")["message"]
    with pytest.raises(Error, match=cause):
        probe(load_config(config).mqtt)


def test_an_earlier_cause_does_not_hide_a_later_one(broker, store):
    broker.stop()
    with connection(broker.config(store, "")) as (_, events):
        assert "Connection refused" in events.next("mqtt_lost")["message"]
        broker.start()
        assert "certificate verify failed" in events.next("mqtt_lost")["message"]
