"""Who gets in, and what is refused."""

import re

import pytest
from rigs.page import PASSWORD
from visitors import MARKUP, text

import edgesv
from edgesv.live.web_settings import WebSettings
from edgesv.web.access import VISIT_SECONDS, Access, TooSoonError, read_password
from edgesv.web.guards import Hosts


def closed_routes(app, method):
    rules = [rule for rule in app.url_map.iter_rules() if method in rule.methods]
    return [rule.rule for rule in rules if rule.rule != "/login" and rule.endpoint != "static"]


def test_a_stranger_gets_only_the_sign_in_form(stranger, door):
    before = door.audit_log()
    answers = [stranger.get(path, name="cori") for path in closed_routes(stranger.app, "GET")]
    answers += [stranger.post(path, "cori") for path in closed_routes(stranger.app, "POST")]
    assert len(answers) > 20
    assert {(answer.status_code, answer.location) for answer in answers} == {(303, "/login")}
    assert stranger.sign_in("wrong").status_code == stranger.sign_in("").status_code == 403
    assert stranger.get("/people").status_code == 303
    assert door.audit_log() == before


def test_every_change_needs_the_token_and_this_origin(manager, door):
    before = door.audit_log()
    for path in closed_routes(manager.app, "POST"):
        assert manager.post(path, "cori", csrf="é").status_code == 403
        assert manager.post(path, "cori", csrf="").status_code == 403
        assert manager.post(path, "cori", {"Origin": "http://localhost:81"}).status_code == 403
        assert manager.post(path, "cori", {"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert manager.sign_in(headers={"Origin": "null"}).status_code == 403
    assert door.audit_log() == before
    assert manager.post("/person/unblock", "cori", {"Origin": "http://localhost"}).status_code == 303


def test_a_visit_ends_for_good_by_signing_out_or_by_age(stranger, clock):
    assert re.search("HttpOnly.*SameSite=Strict", stranger.sign_in().headers["Set-Cookie"])
    cookie = stranger.client.get_cookie("edgesv-8080")
    stranger.post("/logout")
    stranger.client.set_cookie(cookie.key, cookie.value)
    assert stranger.get("/people").status_code == 303
    stranger.sign_in()
    clock.now += VISIT_SECONDS - 1
    assert stranger.get("/people").status_code == 200
    clock.now += 1
    assert stranger.get("/people").status_code == 303


def test_guessing_slows_down_even_for_the_right_password(stranger, clock):
    assert [stranger.sign_in("wrong").status_code for _ in range(5)] == [403] * 5
    waits = []
    for _ in range(10):
        answer = stranger.sign_in()
        assert answer.status_code == 429
        waits.append(int(answer.headers["Retry-After"]))
        clock.now += waits[-1]
        assert stranger.sign_in("wrong").status_code == 403
    assert waits == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert stranger.sign_in(environ_base={"REMOTE_ADDR": "127.0.0.2"}).status_code == 303


def test_many_addresses_are_slowed_together(clock):
    access = Access(PASSWORD, clock)
    assert not any(access.sign_in("wrong", f"address {number}", "web") for number in range(30))
    with pytest.raises(TooSoonError):
        access.sign_in(PASSWORD, "another", "web")
    clock.now += 2
    assert access.sign_in(PASSWORD, "another", "web")


def test_only_the_page_s_own_names_are_answered(manager):
    assert manager.client.get("/login", headers={"Host": "other.example"}).status_code == 400
    local = Hosts(WebSettings("password"))
    public = Hosts(WebSettings("password", "::", cert_file="cert"), ["Door.example", "*.site.example"])
    for host in "localhost", "LOCALHOST.:9000", "127.0.0.1:8080", "[::1]:8080":
        assert host in local
    for host in "door.example:8080", "front.site.example", "192.0.2.7", "[2001:db8::7]:1":
        assert host in public and host not in local
    for host in "", "localhost.example", "127.0.0.1.example", "a.b.site.example", "localhost@x", "[::1":
        assert host not in public


def test_names_and_notes_stay_text_and_nothing_is_cached(stranger, door):
    stranger.sign_in(by=MARKUP)
    stranger.post("/person/rename", "cori", new_name=MARKUP)
    door.update(MARKUP, badges=[MARKUP], notes={MARKUP: f"</textarea>{MARKUP}"})
    with edgesv.Policy(door) as policy:
        policy.log_refused_claim("locked_out", MARKUP)
    for path in closed_routes(stranger.app, "GET"):
        answer = stranger.get(path, name=MARKUP, q=MARKUP, page=MARKUP, show=MARKUP)
        assert answer.status_code in (200, 303), path
        assert answer.mimetype != "text/html" or "<img src=x" not in answer.text
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert answer.headers["Cache-Control"] == "no-store"
    assert f"by {MARKUP} (web)" in text(stranger.get("/history"))


def test_beyond_loopback_it_needs_tls():
    for host in "0.0.0.0", "::", "192.0.2.7", "door.example":
        with pytest.raises(edgesv.Error, match="needs TLS"):
            WebSettings("password", host)
    with pytest.raises(edgesv.Error, match="without cert_file"):
        WebSettings("password", key_file="key")
    assert WebSettings("password", "::1").url == "http://[::1]:8080/"


def test_the_password_is_one_line(tmp_path):
    path, warnings = tmp_path / "password", []
    for content in "", " \n", "one\ntwo\n":
        path.write_text(content)
        with pytest.raises(edgesv.Error, match="one line"):
            read_password(str(path), warnings.append)
    path.write_text("short \r\n")
    assert read_password(str(path), warnings.append) == "short "
    assert "is short" in str(*warnings)
