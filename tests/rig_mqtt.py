"""Against a real Mosquitto on loopback, with TLS and a password. tools/check_door.sh runs it."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest
from doors import Events, Running, wait_until
from helpers import CORI, JOHN
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgesv.cli import main

PASSWORD = "pass word#1"


class Broker:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.clients = folder, []
        certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
        names = "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(["openssl", *certificate.split(), *names.split()], cwd=folder, check=True)
        subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "door", PASSWORD], cwd=folder, check=True)
        lines = f"user {getpass.getuser()}", "password_file users", f"listener {self.port} 127.0.0.1"
        (folder / "conf").write_text("\n".join([*lines, "certfile cert", "keyfile key", ""]))
        (folder / "password").write_text(PASSWORD + "\r\n")

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        self.server = subprocess.Popen([program, "-c", "conf"], cwd=self.folder)
        wait_until(self.listens)

    def listens(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def stop(self):
        while self.clients:
            self.clients[-1].disconnect()
            self.clients.pop().loop_stop()
        self.server.kill()
        self.server.wait()

    def watch(self):
        """A new subscriber to everything. Its events are named by their topics."""
        client, seen = Client(CallbackAPIVersion.VERSION2), Events()
        client.username_pw_set("door", PASSWORD)
        client.tls_set(str(self.folder / "cert"))
        client.on_message = lambda _c, _d, got: seen.put(
            {"event": got.topic, "text": got.payload.decode(errors="replace"), "retained": got.retain}
        )
        client.on_subscribe = lambda *_: seen.put({"event": "subscribed"})
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        self.clients.append(client)
        seen.next("subscribed")
        return client, seen

    def config(self, store, extra='ca_file = "cert"'):
        (self.folder / "door.toml").write_text(
            f'store = "{store}"\n[mqtt]\nhost = "127.0.0.1"\nport = {self.port}\nid = "front"\ntls = true\n'
            f'username = "door"\npassword_file = "password"\nclaims = true\nhome_assistant = true\n{extra}'
        )
        return str(self.folder / "door.toml")


@pytest.fixture
def broker(tmp_path):
    (broker := Broker(tmp_path)).start()
    yield broker
    broker.stop()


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
    (broker.folder / "password").write_text("wrong")
    assert "Not authorized" in finding(broker.config(store))
