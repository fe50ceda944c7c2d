"""Follows docs/door.md on a virtual Pi, and then mistreats the door. It takes minutes, root and a network, so
pytest collects it only by name: pytest tests/on_system.py"""

import json
import queue
import re
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import osdp
import pytest
from crossbuild import crossbuild
from doors import Events, pcm
from emulation.boards import PROFILES, ROOT
from emulation.virtual_pi import BOARD, PATIENCE_SECONDS, VirtualPi, image
from helpers import CORI, JOHN, STRANGER, read
from osdp_peers import KEY, Cable, card, panel_on, reader_on, wiegand


def examples(page, language="sh"):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"))


(
    INSTALL,
    SWAP,
    (INIT, DOCTOR),
    (START, JOURNAL),
    (ENROL, READ_BADGE, GIVE_BADGE, CLAIM),
    (PASSWORD, RESTART),
) = ([line.partition(" #")[0].strip() for line in block.splitlines()] for block in examples("door.md"))
CONFIG = "/etc/edgesv/door.toml"
CARD = "echo snd_aloop.0 >/sys/bus/platform/drivers/snd_aloop"


def edgesv(arguments):
    return f"sudo -u edgesv edgesv {arguments} --config {CONFIG}"


def append(tables):
    return f"cat >>{CONFIG} <<'END'\n{tables}\nEND\n"


def recording(take):
    return f"{take.parent.name}-{take.stem}"


def shortened(samples):
    return samples[: len(samples) * 11 // 20]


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
def journal(pi, since="now", unit="edgesv"):
    """Gives a function that waits for the service's next event of a kind."""

    def gather():
        for line in process.stdout:
            print(line, end="")
            if line.startswith("{"):
                events.put(json.loads(line))

    start = "--boot" if since == "boot" else f"--since=@{pi.run('date +%s.%6N').strip()}"
    with pi.following(f"{JOURNAL.replace('edgesv', unit)} --no-tail {start}") as process:
        events, reader = Events(), threading.Thread(target=gather)
        reader.start()
        try:
            yield partial(events.next, seconds=PATIENCE_SECONDS)
        finally:
            process.kill()
            reader.join()


def decision_on(pi, next_event, take):
    """It has just been said. An emulated processor can fall so far behind that the loop drops it."""
    for _ in range(2):
        with suppress(queue.Empty):
            return next_event("decision", seconds=30)
        pi.run(say(take))
    return next_event("decision")


def enter(pi, name="ana", take=CORI[3], show_badge=None):
    before = pulses(pi)
    with journal(pi) as next_event:
        if show_badge:
            show_badge()
            next_event("claim")
        pi.run(say(take) if show_badge else claim_and_say(name, take))
        decision = decision_on(pi, next_event, take)
    assert (decision["name"], decision["unlock"]) == (name, True)
    pi.run(until_relay(0))
    assert pulses(pi) == before + 1


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    """A door at the end of the guide, where ana is enrolled and the service listens."""
    work = tmp_path_factory.mktemp("pi")
    crossbuild(BOARD, work / "dist", offline=True, extras=["mqtt", "gpio", "osdp", "sync", "web"])
    (work / "sounds").mkdir()
    for take in *CORI, *JOHN, *STRANGER:
        samples = read(take)  # the emulated processor keeps up better with a phrase of a usual length
        (work / "sounds" / recording(take)).write_bytes(pcm(samples if take in JOHN else shortened(samples)))
    # With no network there, apt can only confirm the packages that the disk was made with.
    packages = INSTALL[0].removeprefix("sudo apt install ").split()
    with closing(VirtualPi(image(packages), work)) as pi:
        pi.wait_for_boot()
        pi.receive(work / "dist/offline", PROFILES, work / "sounds")
        pi.run("\n".join([*INSTALL, *SWAP]))
        pi.run(f"""sed -i 's/^device = "USB"/device = "hw:0,1"/' {CONFIG}""")
        pi.run(f"sed -i 's/^claim_seconds = 10/claim_seconds = 60/' {CONFIG}")  # each login takes seconds
        pi.run(f"{INIT}; {DOCTOR}")
        with journal(pi) as next_event:
            pi.run(START)
            next_event("microphone")
        converse(pi, f"{ENROL} --takes 3", CORI[:3] * 3)  # on a busy machine a take may have a gap
        pi.run(GIVE_BADGE)
        assert pulses(pi) == 0
        yield pi


def test_a_stranger_gets_no_pulse_and_the_resident_gets_one(pi):
    before = pulses(pi)
    with journal(pi) as next_event:
        pi.run(claim_and_say("ana", STRANGER[3]))
        assert decision_on(pi, next_event, STRANGER[3])["outcome"] == "reject"
    assert pulses(pi) == before
    enter(pi)
    assert pi.run("cat /sys/fs/cgroup/system.slice/edgesv.service/memory.swap.max") == "0\n"


BADGE = re.search(r"--badge (\d+)", GIVE_BADGE)[1]
FEEDBACK = '[feedback]\nspeaker = "plughw:Loopback,1"\ngreen = "GPIO22"\nred = "GPIO23"\n'
HEADER = "$(dirname $(readlink /run/relay))"
# Each process's peak, so what they share counts twice.
MEMORY = "xargs -I@ grep VmHWM /proc/@/status </sys/fs/cgroup/system.slice/edgesv.service/cgroup.procs"


@contextmanager
def fitted(pi, tables, *kinds):
    """The service with more tables. Gives a function that starts it, and waits for those events."""
    pi.run(f"systemctl stop edgesv; cp {CONFIG} plain.toml; {append(tables)}")
    try:
        yield lambda: start(pi, kinds)
        megabytes = sum(map(int, re.findall(r"\d+", pi.run(MEMORY)))) * 1024 / 1e6
        print(f"{megabytes:.1f} MB resident at most")
        assert megabytes < 100
    finally:
        pi.run(f"cp plain.toml {CONFIG}")


def start(pi, kinds):
    with ExitStack() as journals:
        waits = {kind: journals.enter_context(journal(pi)) for kind in ("microphone", *kinds)}
        pi.run(START)
        for kind, next_event in waits.items():
            next_event(kind)


def seconds_until(next_event, kind):
    began = time.monotonic()
    next_event(kind)
    print(f"{kind} after {(seconds := time.monotonic() - began):.1f} s")
    return seconds


def test_a_usb_reader_with_feedback(pi):
    def show():
        type_line(BADGE)
        pi.run(f"until grep -q 1 {HEADER}/sim_gpio22/value; do sleep 0.1; done")

    tables = f'[reader]\nkind = "keyboard"\ndevice = "USB Keyboard"\n{FEEDBACK}'
    with fitted(pi, tables, "reader") as begin, journal(pi) as next_event:
        with pi.usb_keyboard() as type_line:
            pi.run("until ls /dev/input/by-id/*kbd; do sleep 1; done")
            assert "ok       reader" in pi.run(DOCTOR)
            begin()
            enter(pi, show_badge=show)
            next_event("speaker")
            with pi.following(READ_BADGE) as reading:
                while reading.poll() is None:
                    type_line("77")
                    time.sleep(2)
                assert reading.stdout.read().splitlines()[-1] == "77"
        assert seconds_until(next_event, "reader_lost") < 5
        with pi.usb_keyboard() as type_line:
            assert seconds_until(next_event, "reader") < 5
            enter(pi, show_badge=show)
            grab = "python3 -c 'import evdev, sys; evdev.InputDevice(sys.argv[1]).grab()'"
            assert "busy" in pi.run(f"{grab} /dev/input/by-id/*kbd 2>&1", ok=(1,))
            pi.run("systemctl kill -s STOP edgesv")
            type_line("7")  # a whole badge would overflow the kernel's queue, and be lost
            pi.run("sleep 4; systemctl kill -s CONT edgesv")
            assert next_event("claim_refused")["reason"] == "stale"


def send_wiegand(pi, *frames):
    pulse = "echo pull-down >sim_gpio{0}/pull; echo pull-up >sim_gpio{0}/pull"
    lines = ("; ".join(pulse.format(5 + int(bit)) for bit in frame) for frame in frames)
    pi.run(f"cd {HEADER}; {'; sleep 0.6; '.join(lines)}")


def test_a_wiegand_reader_and_its_keypad(pi):
    # An emulated processor sends its pulses unevenly.
    reader = '[reader]\nkind = "wiegand"\nd0 = "GPIO5"\nd1 = "GPIO6"\nframe_gap_seconds = 0.3\n'
    keys = [f"{key:04b}" for key in (*map(int, BADGE), 11)]
    with fitted(pi, reader + FEEDBACK, "reader") as begin:
        begin()
        for frames in [wiegand(int(BADGE))], [wiegand(int(BADGE), 34)], keys:
            enter(pi, show_badge=partial(send_wiegand, pi, *frames))
        with journal(pi) as next_event:
            send_wiegand(pi, f"{int(wiegand(int(BADGE)), 2) ^ 1:026b}")
            assert next_event("claim_refused")["reason"] == "unreadable"


def test_an_osdp_reader_and_a_panel(pi):
    def table(name):
        port = pi.run(f"until ls /dev/serial/by-id/*{name}* 2>/dev/null; do sleep 1; done").strip()
        return f'[{name}]\ndevice = "{port}"\nkey_file = "osdp-key"\n'

    def show():
        reader.submit_event(card(wiegand(int(BADGE))))

    pi.run(f"echo {KEY.hex()} | install -o edgesv -m 600 /dev/stdin /etc/edgesv/osdp-key")
    with ExitStack() as plugged, pi.usb_serial("panel") as to_panel:
        reader = plugged.enter_context(reader_on(Cable(plugged.enter_context(pi.usb_serial("reader")))))
        tables = f'{table("panel")}{table("reader")}kind = "osdp"\n{FEEDBACK}reader = true'
        with fitted(pi, tables, "reader") as begin:
            begin()
            with journal(pi) as next_event, panel_on(Cable(to_panel)) as panel:
                next_event("panel")
                show()
                next_event("claim")
                pi.run(say(STRANGER[3]))
                assert not decision_on(pi, next_event, STRANGER[3])["unlock"] and not panel.get_event(0, 1)
                enter(pi, show_badge=show)
                assert panel.get_event(0) == card(wiegand(int(BADGE)))
                assert isinstance(reader.get_command(), osdp.commands.LED)
                plugged.close()
                assert seconds_until(next_event, "reader_lost") < 5
                reader = plugged.enter_context(
                    reader_on(Cable(plugged.enter_context(pi.usb_serial("reader"))))
                )
                assert seconds_until(next_event, "reader") < 5
                enter(pi, show_badge=show)
                assert panel.get_event(0) == card(wiegand(int(BADGE)))
    with journal(pi) as next_event:
        pi.run(RESTART)
        next_event("microphone")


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
echo secret | {PASSWORD}
sed -i -E '/^# \\[mqtt]/,$ s/^# //' {CONFIG}
printf '[button]\\nline = "GPIO27"\\n' >>{CONFIG}
"""


@pytest.fixture(scope="module")
def broker(pi):
    pi.run(BROKER)


def allow_the_broker(unit):
    return f"sed -i 's/^#IPAddressAllow/IPAddressAllow/' /etc/systemd/system/{unit}.service"


def add_extra(name):
    return next(line for line in INSTALL if "pip install" in line).replace("edgesv[", f"edgesv[{name},")


def test_the_unit_lets_the_door_reach_only_the_broker_that_it_names(pi, broker):
    with journal(pi) as next_event:
        pi.run(RESTART)
        assert next_event("mqtt_lost")["message"].startswith("cannot connect")
    with journal(pi) as next_event, journal(pi) as also:  # the two events come in either order
        pi.run(f"{allow_the_broker('edgesv')}; {RESTART}")
        next_event("ready")
        next_event("microphone")
        also("mqtt_connected")
    login = "-h 192.168.1.10 -p 8883 --cafile /etc/edgesv/ca.pem -u door -P secret"
    topics = "-t edgesv/front-door/status -t edgesv/front-door/decision"
    with pi.following(f"mosquitto_sub {login} {topics} -W {PATIENCE_SECONDS}") as subscriber:
        assert subscriber.stdout.readline() == "online\n"
        enter(pi)
        assert json.loads(next(line for line in subscriber.stdout if line != "online\n"))["unlock"]


VISIT = """python3 - <<'END'
import urllib.parse, urllib.request
page, browser = "http://127.0.0.1:8080", urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
browser.addheaders = [("Origin", page)]
form = urllib.parse.urlencode({"password": open("/etc/edgesv/web-password").read().strip()})
print(browser.open(page + "/login", form.encode()).read().decode())
END"""


def test_the_page_s_unit_sees_the_door_and_stops_without_it(pi):
    pi.run(f"{add_extra('web')}; {append(examples('web.md', 'toml')[0])}{examples('web.md')[0]}")
    page = pi.run(VISIT)
    assert "The door is listening" in page and "ana" in page
    assert pi.run("systemctl stop edgesv-web; systemctl show -P Result edgesv-web") == "success\n"
    enter(pi)


def test_a_desk_s_unit_shares_its_people(pi, broker):
    """The door's own store stands in for the desk's, and a new one for another door."""
    other = "sudo -u edgesv edgesv {} --config /var/lib/edgesv/other.toml".format
    pi.run(f"""{add_extra("sync")}
        edgesv keygen group.key; install -o edgesv -m 600 group.key /etc/edgesv/group.key
        {append('[sync]\ngroup = "office"\nkey_file = "/etc/edgesv/group.key"')}
        sed 's/front-door/back/; s/door.db/other.db/' {CONFIG} >/var/lib/edgesv/other.toml
        install -m 644 firmware_config/edgesv-sync.service /etc/systemd/system/
        {allow_the_broker("edgesv-sync")}; systemctl stop edgesv""")
    with journal(pi, unit="edgesv-sync") as next_event:
        pi.run("systemctl enable --now edgesv-sync")
        next_event("sync_in_step")
    assert BADGE in pi.run(f"{other('init')}; {other('sync --once')}; {other('show ana')}")
    assert pi.run("systemctl stop edgesv-sync; systemctl show -P Result edgesv-sync") == "success\n"
