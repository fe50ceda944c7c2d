"""From keys and bits to badges. rig_osdp.py and on_system.py have the real devices."""

import errno
import gc
import os
import random
import termios
from contextlib import closing, nullcontext
from itertools import islice
from types import SimpleNamespace

import pytest

import edgesv
from edgesv.devices import osdp_link
from edgesv.devices.badges import Keys, from_wiegand
from edgesv.devices.causes import cause_of
from edgesv.devices.keyboard import Keyboard
from edgesv.devices.osdp_link import Link, Wire
from edgesv.devices.osdp_reader import OsdpReader
from edgesv.devices.watching import probe
from edgesv.devices.wiegand import Wiegand
from edgesv.live.config import load_config

CARD = "1" + "00000001" + "0000000000000010" + "0"  # facility 1, number 2, with parity worked by hand


def ids(shown):
    return [getattr(one, "id", None) for one in shown]


def test_any_flipped_or_lost_bit_spoils_a_card():
    assert from_wiegand(CARD, 0).id == "0000065538"
    flipped = [f"{int(CARD, 2) ^ 1 << place:026b}" for place in range(26)]
    assert set(ids(from_wiegand(bits, 0) for bits in [*flipped, CARD[1:], "0" * 23 + "1"])) == {None}
    assert from_wiegand("0" + "1" * 32 + "1", 0).id == "4294967295"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("007#", ["007"]),
        ("#9*12##", ["12"]),
        ("1?2#3#", [None, "3"]),
        ("1" * 70 + "#", [None]),
        ("1 2#", ["2"]),
    ],
)
def test_keys_make_an_entry(keys, expected):
    """A ? is a lost key, and a space is a long wait."""
    entry = Keys((shown := []).append)
    for wait, part in enumerate(keys.split()):
        for key in part:
            entry.press(None if key == "?" else key, 6 * wait)
    assert ids(shown) == expected


def pulses(*frames):
    """A frame a second. A ? is a pulse that the kernel dropped."""
    bits = [(second, bit) for second, frame in enumerate(frames) for bit in frame]
    return [
        SimpleNamespace(timestamp_ns=second * 10**9, line_offset=5 + int(bit), global_seqno=number)
        for number, (second, bit) in enumerate(bits, 1)
        if bit != "?"
    ]


@pytest.fixture
def by_wiegand(monkeypatch):
    """What is shown once each list of pulses has been read."""

    def by_wiegand(*reads):
        waiting = list(reversed(reads))
        lines.wait_edge_events, lines.read_edge_events = lambda _: waiting, waiting.pop
        list(islice(Wiegand("chip", 5, 6, 0.03, (shown := []).append).serve(), len(reads) + 2))
        return shown

    lines = SimpleNamespace(offsets=[5, 6])
    monkeypatch.setattr(pytest.importorskip("gpiod"), "request_lines", lambda *_, **__: nullcontext(lines))
    return by_wiegand


def test_wiegand_frames_are_parted_and_dated_by_the_kernel_s_times(by_wiegand):
    frames = CARD, "0111", "11100001", "1011", "0001", "11110001", "1011", f"{CARD[:9]}?{CARD[9:]}"
    shown = by_wiegand(pulses(*frames))
    assert ids(shown) == ["0000065538", "71", None, None]
    assert [(one.read_after, one.is_typed) for one in shown[:2]] == [(0, False), (3, True)]


def test_dropped_pulses_spoil_the_frames_on_both_sides(by_wiegand):
    """Either may be part of a longer card."""
    assert ids(by_wiegand(pulses(f"{CARD}????", f"????{CARD}", CARD))) == [None, None, "0000065538"]


def test_pulses_that_the_kernel_queued_out_of_order_make_their_card(by_wiegand):
    one = pulses(CARD, CARD)
    reads = one[:8], one[9:10], [one[8], *one[10:26], one[27], one[26], *one[28:]]
    assert ids(by_wiegand(*reads)) == ["0000065538"] * 2


@pytest.fixture
def keyboard(monkeypatch):
    """A USB reader's device, beside one whose name is not UTF-8."""

    def open_device(path):
        return device if path == "/reader" else b"\xff".decode()

    evdev, (readable, far) = pytest.importorskip("evdev"), os.pipe()
    os.close(far)
    device = SimpleNamespace(fd=readable, path="/reader", name="Badges", grab=list, close=list)
    device.capabilities = lambda: {evdev.ecodes.EV_KEY: [evdev.ecodes.KEY_ENTER]}
    monkeypatch.setattr(evdev, "list_devices", lambda: ["/odd", "/reader"])
    monkeypatch.setattr(evdev, "InputDevice", open_device)
    monkeypatch.setattr("fcntl.ioctl", lambda *_: 0)
    yield device
    os.close(readable)


def test_a_usb_reader_s_keys_after_an_overrun_are_no_badge(keyboard):
    from evdev import InputEvent, ecodes

    keyboard.read = lambda: [
        InputEvent(7, 0, ecodes.EV_KEY if key.startswith("KEY") else ecodes.EV_SYN, ecodes.ecodes[key], level)
        for key in ("SYN_DROPPED", "KEY_2", "KEY_ENTER", "KEY_LEFTSHIFT", "KEY_A", "KEY_KP1", "KEY_ENTER")
        for level in ((1, 2, 0) if key.startswith("KEY") else (0,))
    ]
    assert list(islice(Keyboard("badge", (shown := []).append).serve(), 2)) == ["Badges"] * 2
    assert ids(shown) == [None, "A1"] and shown[1].read_after == 7
    with pytest.raises(edgesv.Error, match="cannot use the reader"):
        probe(Keyboard("/odd", print))


@pytest.fixture
def port(clock, monkeypatch):
    """A serial port that is polled without end, and its `wire`, whose time is `clock`."""
    monkeypatch.setattr(osdp_link, "time", SimpleNamespace(monotonic=clock))
    port = SimpleNamespace(name="port", read=lambda _: b"poll", sent=[], wire=Wire())
    port.write = port.sent.append
    port.wire.begin(port)
    port.wire.check(is_secure=True)
    return port


def ends(wire, cause):
    assert (wire.write(b"badge"), wire.read(9)) == (0, b"")
    with pytest.raises(edgesv.Error, match=cause):
        wire.check(is_secure=True)


def test_a_wire_carries_nothing_past_its_deadline(port, clock):
    assert port.wire.write(port.wire.read(9)) == 4
    port.wire.deadline = clock() - 1
    ends(port.wire, "in time")
    assert port.sent == [b"poll"]


def test_a_reply_that_the_panel_does_not_hear_is_repeated_only_briefly(port, clock):
    for _ in range(3):
        port.wire.write(b"badge")
        clock.now += 0.9
        port.wire.read(9)
    ends(port.wire, "takes no message")
    assert len(port.sent) == 3


def test_a_stall_inside_a_read_does_not_make_its_data_fresh(port, clock):
    def stalled(_):
        clock.now += 60
        return b"card"

    port.read, before = stalled, clock()
    port.wire.read(9)
    assert port.wire.heard_at == before
    ends(port.wire, "silent")


def test_a_secure_session_outlasts_a_busy_loop_but_not_its_secure_channel(port, clock):
    def lasts():
        for _ in range(5):
            clock.now += 1
            heard = port.wire.read(9)
        return bool(heard)

    assert lasts()
    port.wire.check(is_secure=False)
    assert not lasts()
    ends(port.wire, "no secure channel")


@pytest.fixture
def link(tmp_path):
    """On a pseudo-terminal, with nothing at its far end."""
    pytest.importorskip("osdp")
    (tmp_path / "key").write_text("01" * 16)
    ends = os.openpty()
    yield Link(os.ttyname(ends[1]), 9600, 0, str(tmp_path / "key"))
    for descriptor in ends:
        os.close(descriptor)


def test_sessions_leave_no_wires_or_ports_behind(link):
    """A silent line starts one every 2.5 s."""

    def kept():
        gc.collect()
        return sum(isinstance(one, Wire | serial.Serial) for one in gc.get_objects())

    serial, counts = pytest.importorskip("serial"), []
    for _ in range(2):
        with closing(OsdpReader(link, print).serve()) as steps:
            next(steps)
        counts.append(kept())
    assert counts[1] <= counts[0]


def test_a_port_that_is_held_or_unplugged_as_it_opens_is_an_error(link, monkeypatch):
    def unplugged(*_):
        raise termios.error(errno.EIO, "")

    with closing(OsdpReader(link, print).serve()) as steps:
        next(steps)
        with pytest.raises(edgesv.Error, match="running service"):
            probe(OsdpReader(link, print))
    monkeypatch.setattr(termios, "tcflush", unplugged)
    with pytest.raises(edgesv.Error, match="Input/output error"):
        probe(OsdpReader(link, print))


@pytest.mark.parametrize(("number", "advice"), [(errno.EACCES, "group gpio"), (errno.EPERM, "DeviceAllow")])
def test_a_refusal_says_who_refused(number, advice):
    assert advice in cause_of(OSError(number, ""), "gpio")


def test_neither_the_rest_of_a_kept_entry_nor_an_empty_card_is_a_badge(link):
    reader, events = OsdpReader(link, (shown := []).append), link.osdp.events
    keys = Keys(shown.append)
    for typed, was_kept in (b"12", True), (b"34#", False), (b"5#", True), (b"6#", False):
        reader._read(events.KeyPress(data=typed), 0, was_kept, keys)
    reader._read(events.CardRead(), 0, False, keys)
    assert ids(shown) == [None, None, "6", None]


@pytest.mark.parametrize(
    ("key", "cause"),
    [("01" * 15, "32 hex"), (b"0123456789:;<=>?".hex(), "default key"), ("00" * 16, "default key")],
)
def test_a_weak_osdp_key_is_refused(tmp_path, key, cause):
    pytest.importorskip("osdp")
    (tmp_path / "key").write_text(key)
    with pytest.raises(edgesv.Error, match=cause):
        Link("port", 9600, 0, str(tmp_path / "key"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[reader]\nkind = 'nfc'", "kind must be"),
        ("[reader]\nkind = 'osdp'\ndevice = 'a'", "key_file is required"),
        ("[reader]\nkind = 'keyboard'\ndevice = 'a'\nd0 = 0", "d0 has no effect"),
        ("[reader]\nkind = 'wiegand'\nd0 = 0\nd1 = 0", "two lines"),
        ("[panel]\ndevice = 'a'\nkey_file = 'a'\nbaud = 9601", "baud must be"),
        ("[feedback]", "give a speaker"),
        ("[feedback]\nreader = true", "of the kind 'osdp'"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, text, message):
    (tmp_path / "door.toml").write_text(text)
    with pytest.raises(edgesv.Error, match=message):
        load_config(tmp_path / "door.toml")


def test_random_frames_give_a_badge_only_if_whole_and_with_their_parity():
    choose, shown = random.Random(0), []
    reader = Wiegand("chip", 0, 1, 0.05, shown.append)
    for _ in range(5000):
        bits = "".join(choose.choices("01?", [50, 50, 1], k=choose.choice([26, 34, choose.randint(1, 256)])))
        shown.clear()
        reader._end(bits, 0, Keys(shown.append))
        half = len(bits) // 2
        is_card = len(bits) in (26, 34) and "?" not in bits
        is_card = is_card and (bits[:half].count("1") % 2, bits[half:].count("1") % 2) == (0, 1)
        assert [*filter(None, ids(shown))] == ([f"{int(bits[1:-1], 2):010}"] if is_card else [])
