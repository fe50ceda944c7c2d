"""A real Mosquitto with TLS and a password. Its address is on loopback, but is not 127.0.0.1."""

import getpass
import os
import shutil
import socket
import subprocess

from doors import Events, wait_until
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

HOST, PASSWORD = "127.0.0.2", "pass word#1"
_NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
# As people make their own authority: with OpenSSL's defaults, which give it no key usage.
_CERTIFICATES = (
    f"req -x509 {_NEW_KEY} -keyout authority.key -out cert -subj /CN=authority",
    f"req {_NEW_KEY} -keyout key -out request -subj /CN=broker -addext subjectAltName=IP:{HOST}",
    "x509 -req -in request -CA cert -CAkey authority.key -copy_extensions copy -out signed",
)


class Broker:
    def __init__(self, folder):
        with socket.create_server((HOST, 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.clients = folder, []
        for command in _CERTIFICATES:
            subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
        subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "door", PASSWORD], cwd=folder, check=True)
        lines = f"user {getpass.getuser()}", "password_file users", f"listener {self.port} {HOST}"
        (folder / "conf").write_text("\n".join([*lines, "certfile signed", "keyfile key", ""]))
        (folder / "password").write_text(PASSWORD + "\r\n")

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        self.server = subprocess.Popen([program, "-c", "conf"], cwd=self.folder)
        wait_until(self.listens)

    def listens(self):
        with socket.socket() as probe:
            return not probe.connect_ex((HOST, self.port))

    def stop(self):
        while self.clients:
            self.clients[-1].disconnect()
            self.clients.pop().loop_stop()
        self.server.kill()
        self.server.wait()

    def restart_with(self, *lines):
        self.stop()
        with (self.folder / "conf").open("a") as settings:
            print(*lines, sep="\n", file=settings)
        self.start()

    def watch(self):
        """A new subscriber to everything. Its events are named by their topics."""
        client, seen = Client(CallbackAPIVersion.VERSION2), Events()
        client.username_pw_set("door", PASSWORD)
        client.tls_set(str(self.folder / "cert"))
        client.on_message = lambda _c, _d, got: seen.put(
            {"event": got.topic, "text": got.payload.decode(errors="replace"), "retained": got.retain}
        )
        client.on_subscribe = lambda *_: seen.put({"event": "subscribed"})
        client.connect(HOST, self.port)
        client.subscribe("#")
        client.loop_start()
        self.clients.append(client)
        seen.next("subscribed")
        return client, seen

    def config(self, store, extra='ca_file = "cert"'):
        (self.folder / "door.toml").write_text(
            f'store = "{store}"\n[mqtt]\nhost = "{HOST}"\nport = {self.port}\nid = "front"\ntls = true\n'
            f'username = "door"\npassword_file = "password"\nclaims = true\nhome_assistant = true\n{extra}'
        )
        return str(self.folder / "door.toml")
