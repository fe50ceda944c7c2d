"""A kiosk that takes a browser's microphone: python server.py STORE [PORT]. docs/kiosk.md explains it."""

import argparse
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock
from urllib.parse import parse_qs, urlsplit

import numpy as np

import edgesv

PAGE = Path(__file__).with_name("index.html")
MOST_BYTES = 1 << 20
OWN_HOSTS = "localhost", "127.0.0.1"


class Kiosk:
    """One visitor at a time. The policy outlives them all, so that lock-outs hold."""

    def __init__(self, door, policy):
        self.door, self.policy, self.attempt, self.lock = door, policy, None, Lock()

    def start(self, name, rate):
        self.attempt, prompt = None, None
        if self.door.mode == "prompted":
            if not name:
                raise edgesv.Error("Type your name first.")
            prompt = self.policy.new_prompt(name)
        self.attempt = self.policy.listen(name, rate=rate)
        return {"prompt": prompt, "mode": self.door.mode}

    def hear(self, samples):
        if self.attempt is None:
            raise edgesv.Error("nobody is being listened to")
        verdict = self.attempt.feed(samples)
        if verdict is None:  # not `if verdict`, which is false for a rejection too
            return {"verdict": None}
        self.attempt = None
        # Act on verdict.unlock here, on the server. Scores stay here too: they would let a stranger practise.
        shown = "outcome", "name", "reason", "unlock", "wait_seconds", "best_guess"
        return {"verdict": {key: verdict.to_dict().get(key) for key in shown}}


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self):
        self.answer(200, "text/html; charset=utf-8", PAGE.read_bytes())

    def do_POST(self):
        try:
            status, result = 200, self.act(self.server.kiosk)
        except (edgesv.Error, ValueError, KeyError) as error:
            status, result = 400, {"error": str(error)}
        self.answer(status, "application/json", json.dumps(result).encode())

    def act(self, kiosk):
        if self.headers["Origin"] not in [f"http://{host}:{self.server.server_port}" for host in OWN_HOSTS]:
            raise ValueError("only the kiosk's own page, at localhost, may ask")
        if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= MOST_BYTES:
            raise ValueError("the block is too large")
        address, body = urlsplit(self.path), self.rfile.read(size)
        with kiosk.lock:
            if address.path == "/start":
                query = parse_qs(address.query)
                return kiosk.start(query.get("name", [None])[0], float(query["rate"][0]))
            return kiosk.hear(np.frombuffer(body, "<f4"))

    def answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """A request holds a name, which belongs only in the store's own log."""


def main(store, port, best_guess):
    with (
        edgesv.Verifier(store) as door,
        edgesv.Policy(door, edgesv.PolicySettings(best_guess=best_guess)) as policy,
        ThreadingHTTPServer(("127.0.0.1", port), Handler) as server,
    ):
        server.kiosk = Kiosk(door, policy)
        print(f"http://localhost:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A kiosk that takes a browser's microphone.")
    parser.add_argument("store")
    parser.add_argument("port", nargs="?", type=int, default=8000)
    parser.add_argument("--best-guess", action="store_true", help="may say a resident's name to a stranger")
    try:
        main(**vars(parser.parse_args()))
    except (edgesv.Error, OSError, OverflowError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
