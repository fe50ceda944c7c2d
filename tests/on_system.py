"""Follows docs/door.md on a virtual Pi, and then mistreats the door. It takes minutes, root and a network, so
pytest collects it only by name: pytest tests/on_system.py"""

import json
import re
import threading
from contextlib import closing, contextmanager

import pytest
from crossbuild import crossbuild
from doors import Events, pcm
from emulation.boards import PROFILES, ROOT
from emulation.virtual_pi import BOARD, PATIENCE_SECONDS, VirtualPi, image
from helpers import CORI, JOHN, STRANGER, read

GUIDE = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/door.md").read_text(encoding="utf-8"))
INSTALL, SWAP, (DOCTOR,), (ENROL, VERIFY), (START, CLAIM, JOURNAL), (RESTART,) = (
    [line.partition(" #")[0].strip() for line in block.splitlines()] for block in GUIDE
)
CONFIG = "/etc/edgesv/door.toml"
CARD = "echo snd_aloop.0 >/sys/bus/platform/drivers/snd_aloop"


def edgesv(arguments):
    return f"sudo -u edgesv edgesv {arguments} --config {CONFIG}"


def recording(take):
    return f"{take.parent.name}-{take.stem}"


def say(take):
    return f"cp sounds/{recording(take)} /run/next; mv /run/next /run/say"


def claim_and_say(name, take):
    return f"{CLAIM.replace('ana', name)}; {say(take)}"


def until_relay(level):
    return f"until grep -qx {level} /run/relay/value; do sleep 0.1; done"


def pulses(pi):
    """Since the boot."""
    return pi.run("cat /run/relay.log").split().count("1")


def converse(pi, command, takes):
    takes, said = iter(takes), ""
    with pi.following(command) as process:
        for line in process.stdout:
            said += line
            if "Say" in line:
                pi.run(say(next(takes)))
        assert process.wait() == 0, said


@contextmanager
def journal(pi, since="now"):
    """Gives a function that waits for the service's next event of a kind."""

    def gather():
        for line in process.stdout:
            print(line, end="")
            if line.startswith("{"):
                events.put(json.loads(line))

    start = "--boot" if since == "boot" else f"--since=@{pi.run('date +%s.%6N').strip()}"
    with pi.following(f"{JOURNAL} --no-tail {start}") as process:
        events, reader = Events(), threading.Thread(target=gather)
        reader.start()
        try:
            yield lambda kind: events.next(kind, PATIENCE_SECONDS)
        finally:
            process.kill()
            reader.join()


def enter(pi, name="ana", take=CORI[3]):
    before = pulses(pi)
    with journal(pi) as next_event:
        pi.run(claim_and_say(name, take))
        decision = next_event("decision")
    assert (decision["name"], decision["unlock"]) == (name, True)
    pi.run(until_relay(0))
    assert pulses(pi) == before + 1


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    """A door at the end of the guide, where ana is enrolled and the service listens."""
    work = tmp_path_factory.mktemp("pi")
    crossbuild(BOARD, work / "dist", offline=True, extras=["mqtt", "gpio"])
    (work / "sounds").mkdir()
    for take in *CORI, *JOHN, *STRANGER:
        (work / "sounds" / recording(take)).write_bytes(pcm(read(take)))
    # With no network there, apt can only confirm the packages that the disk was made with.
    packages = INSTALL[0].removeprefix("sudo apt install ").split()
    with closing(VirtualPi(image(packages), work)) as pi:
        pi.wait_for_boot()
        pi.receive(work / "dist/offline", PROFILES, work / "sounds")
        pi.run("\n".join([*INSTALL, *SWAP]))
        pi.run(f"""sed -i 's/^device = "USB"/device = "hw:0,1"/' {CONFIG}""")
        findings = json.loads(pi.run(f"{DOCTOR} --json", ok=(2,)))["findings"]
        assert [finding["part"] for finding in findings if finding["status"] == "failed"] == ["store"]
        converse(pi, ENROL, CORI[:3] * 3)  # on a busy machine a take may have a gap, and is asked for again
        converse(pi, VERIFY, CORI[3:])
        pi.run(DOCTOR)
        with journal(pi) as next_event:
            pi.run(START)
            next_event("microphone")
        yield pi


def test_a_stranger_gets_no_pulse_and_the_resident_gets_one(pi):
    before = pulses(pi)
    with journal(pi) as next_event:
        pi.run(claim_and_say("ana", STRANGER[3]))
        assert next_event("decision")["outcome"] == "reject"
    assert pulses(pi) == before
    enter(pi)


def test_the_door_locks_again_after_a_kill_in_a_pulse(pi):
    # Pulled up, a released line stays high, as on a Pi without strict_gpiod: only the service can lower it.
    pi.run("echo pull-up >/run/relay/pull")
    with journal(pi) as next_event:
        kill = "systemctl kill -s KILL edgesv; sleep 1; cat /run/relay/value"
        assert pi.run(f"{claim_and_say('ana', CORI[3])}; {until_relay(1)}; {kill}").endswith("\n1\n")
        next_event("ready")
        assert pi.run("cat /run/relay/value; echo pull-down >/run/relay/pull") == "0\n"
        next_event("microphone")
    enter(pi)


def test_the_door_works_again_once_its_sound_card_is_back(pi):
    before = pulses(pi)
    with journal(pi) as next_event:
        pi.run(f"{CARD}/unbind")
        next_event("microphone_lost")
        next_event("ready")  # the watchdog has restarted it
        pi.run(f"{CARD}/bind")
        next_event("microphone")
    assert pulses(pi) == before
    enter(pi)


def test_an_unlock_is_on_record_after_a_power_cut_and_the_boot_opens_nothing(pi):
    takes = f"/opt/edgesv/lib/*/site-packages/edgesv/data/demo/{JOHN[0].parent.name}/take[123].flac"
    pi.run(f"{edgesv(f'enroll ben {takes}')}; sync")
    enter(pi, "ben", JOHN[3])
    pi.cut_power()
    with journal(pi, since="boot") as next_event:
        next_event("microphone")
    assert pulses(pi) == 0
    pi.run(edgesv("check"))
    assert "ben" in [
        line["name"] for line in json.loads(pi.run(edgesv("audit --json"))) if line.get("unlock")
    ]
    enter(pi)


BROKER = f"""
cd /etc/mosquitto
new="openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
$new -x509 -subj /CN=home -keyout ca.key -out /etc/edgesv/ca.pem
$new -subj /CN=broker -addext subjectAltName=IP:192.168.1.10 -keyout key |
    openssl x509 -req -CA /etc/edgesv/ca.pem -CAkey ca.key -copy_extensions copy -out cert
mosquitto_passwd -c -b users door secret
chown mosquitto: key users
printf 'listener 8883 192.168.1.10\\n' >conf.d/door.conf
printf '%s /etc/mosquitto/%s\\n' certfile cert keyfile key password_file users >>conf.d/door.conf
systemctl restart mosquitto
echo secret | install -o edgesv -m 600 /dev/stdin /etc/edgesv/mqtt-password
sed -i -E '/^# \\[mqtt]/,$ s/^# //' {CONFIG}
printf '[button]\\nline = "GPIO27"\\n' >>{CONFIG}
"""


def test_the_unit_lets_the_door_reach_only_the_broker_that_it_names(pi):
    with journal(pi) as next_event:
        pi.run(BROKER + RESTART)
        assert next_event("mqtt_lost")["message"].startswith("cannot connect")
    with journal(pi) as next_event, journal(pi) as also:  # the two events come in either order
        pi.run(f"sed -i 's/^#IPAddressAllow/IPAddressAllow/' /etc/systemd/system/edgesv.service; {RESTART}")
        next_event("ready")
        next_event("microphone")
        also("mqtt_connected")
    login = "-h 192.168.1.10 -p 8883 --cafile /etc/edgesv/ca.pem -u door -P secret"
    topics = "-t edgesv/front-door/status -t edgesv/front-door/decision"
    with pi.following(f"mosquitto_sub {login} {topics} -W {PATIENCE_SECONDS}") as subscriber:
        assert subscriber.stdout.readline() == "online\n"
        enter(pi)
        assert json.loads(next(line for line in subscriber.stdout if line != "online\n"))["unlock"]
