"""Against a real Mosquitto. tools/check_door.sh runs it."""

import json
import signal
import time
from pathlib import Path

from doors import Running
from helpers import CORI, JOHN

from edgesv.cli import main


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
        decision = json.loads(seen.next(entity["state_topic"])["text"])
        assert (decision["event_type"], decision["unlock"]) == ("accept", True)
        assert decision["event_type"] in entity["event_types"]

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
            "homeassistant/event/edgesv_front/config",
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


def test_the_doctor_tells_an_untrusted_broker_and_a_wrong_password(broker, door, store, capsys):
    def finding(config):
        main(["doctor", "--json", "--config", config, "--input", str(CORI[3])])
        return json.loads(capsys.readouterr().out)["findings"][-1]["message"]

    assert finding(broker.config(store)).startswith("logged in")
    assert "certificate verify failed" in finding(broker.config(store, ""))
    plain = Path(broker.config(store, ""))
    plain.write_text(plain.read_text().replace("tls = true", ""))
    assert "`tls`" in finding(str(plain))
    (broker.folder / "password").write_text("wrong")
    assert "Not authorized" in finding(broker.config(store))
