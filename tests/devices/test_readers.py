"""From keys and bits to badges. rig_osdp.py and on_system.py have the real devices."""

import random
import time
from contextlib import nullcontext
from itertools import islice
from types import SimpleNamespace

import pytest

import edgesv
from edgesv.devices.badges import Keys, from_wiegand
from edgesv.devices.osdp_link import Link, Wire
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


def test_wiegand_frames_are_parted_and_dated_by_the_kernel_s_times(monkeypatch):
    """They are all read late, at once. A ? is a pulse that the kernel dropped."""
    frames = CARD, "0111", "11100001", "1011", "0001", "11110001", "1011", f"{CARD[:9]}?{CARD[9:]}"
    pulses = [(second, bit) for second, frame in enumerate(frames) for bit in frame]
    waiting = [
        [
            SimpleNamespace(timestamp_ns=second * 10**9, line_offset=5 + int(bit), global_seqno=number)
            for number, (second, bit) in enumerate(pulses, 1)
            if bit != "?"
        ]
    ]
    lines = SimpleNamespace(offsets=[5, 6], wait_edge_events=lambda _: waiting, read_edge_events=waiting.pop)
    monkeypatch.setattr(pytest.importorskip("gpiod"), "request_lines", lambda *_, **__: nullcontext(lines))
    list(islice(Wiegand("chip", 5, 6, 0.03, (shown := []).append).serve(), 3))
    assert ids(shown) == ["0000065538", "71", None]
    assert [(one.read_after, one.is_typed) for one in shown[:2]] == [(0, False), (3, True)]


def test_a_wire_carries_nothing_past_its_deadline():
    wire = Wire(SimpleNamespace(name="port", read=lambda _: b"poll", write=(sent := []).append))
    wire.write(wire.read(9))
    wire.deadline = time.monotonic() - 1
    wire.write(b"badge")
    assert (sent, wire.read(9)) == ([b"poll"], b"")
    with pytest.raises(edgesv.Error, match="in time"):
        wire.check(is_secure=True)


@pytest.mark.parametrize(
    ("key", "cause"), [("00" * 15, "32 hex"), (b"0123456789:;<=>?".hex(), "default key")]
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
        assert any(ids(shown)) == is_card
