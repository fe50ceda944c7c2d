"""`edgesv web` itself."""

import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlencode, urlsplit

import pytest
from rigs.page import PASSWORD, configure, serving

from edgesv.live.config import load_config


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_with_tls_a_silent_or_plain_client_holds_up_nobody(door, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert "
        "-subj /CN=door -addext subjectAltName=DNS:door.example,IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    (left := tmp_path / ".edgesv-download-cut").mkdir()
    (left / "backup").touch()
    trust = ssl.create_default_context(cafile=tmp_path / "cert")
    with serving(configure(tmp_path, 'cert_file = "cert"\nkey_file = "key"')) as url:
        address = "127.0.0.1", urlsplit(url).port

        def sign_in(host):
            with closing(HTTPSConnection(*address, context=trust, timeout=8)) as connection:
                headers = {"Host": host, "Origin": f"https://{host}"}
                headers["Content-Type"] = "application/x-www-form-urlencoded"
                connection.request("POST", "/login", urlencode({"password": PASSWORD}), headers)
                with connection.getresponse() as answer:
                    return answer.status, "Secure" in answer.getheader("Set-Cookie", "")

        with socket.create_connection(address), socket.create_connection(address) as plain:
            plain.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert sign_in("door.example") == (303, True)
            assert sign_in("other.example") == (400, False)
    assert not left.exists()


def test_a_body_that_is_refused_is_not_kept_and_its_sender_gets_the_answer(door, tmp_path):
    def status(*header, body):
        with closing(HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=8)) as connection:
            connection.putrequest("POST", "/login")
            connection.putheader("Content-Type", "application/x-www-form-urlencoded")
            connection.putheader(*header)
            connection.endheaders(body)
            with connection.getresponse() as answer:
                return answer.status

    with serving(configure(tmp_path)) as url:
        assert status("Transfer-Encoding", "chunked", body=b"1") == 411
        assert status("Content-Length", 15 << 20, body=bytes(15 << 20)) == 413


@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")  # cheroot's, if it cannot bind
def test_what_stops_it_from_starting_is_explained(cli, tmp_path):
    def complaint(*arguments):
        status, message = cli("web", *arguments)
        assert status == 2 and "Traceback" not in message
        return message

    assert "[web]" in complaint()
    assert "cert_file" in complaint("--config", configure(tmp_path, 'cert_file = "password"'))
    config = configure(tmp_path)
    with socket.create_server(("127.0.0.1", load_config(config).web.port)):
        assert "cannot listen" in complaint("--config", config)
    (tmp_path / "password").unlink()
    assert "cannot read" in complaint("--config", config)
