"""Prompted digits, on strings that a synthetic voice reads in one breath."""

import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from digits import ANSWERS, FIRST, SECOND, STRANGERS, TAKES, THIRD, ask_for, draws
from doors import claim, decisions, play, spoken
from firmwares import Firmware
from helpers import CORI, RATE, format1_bytes, hiss, read

import edgesv
from edgesv.audio.folders import DIGITS
from edgesv.live.config import Config
from edgesv.native.binding import REASONS, Memory, ffi, lib


@pytest.fixture(scope="module")
def enrolled(tmp_path_factory):
    with edgesv.Verifier(path := tmp_path_factory.mktemp("digits") / "door.db", mode="prompted") as door:
        door.enroll("cori", TAKES)
    return path


@pytest.fixture
def new_door(store):
    with edgesv.Verifier(store, mode="prompted") as door:
        yield door


def test_the_enrolment_prompts_hold_each_digit_three_times(door):
    assert Counter("".join(door.enrollment_prompts())) == dict.fromkeys("0123456789", 3)
    assert sorted(door.enrollment_prompts()) == sorted(TAKES)
    assert sum(door.report("cori")["record_bytes"].values()) < 64_000  # and twice that once it has learnt


@pytest.mark.parametrize("prompt", ANSWERS)
def test_the_right_digits_pass_and_no_others(door, prompt):
    assert door.verify("cori", ANSWERS[prompt], prompt=prompt)
    changed = [prompt[:at] + str((int(prompt[at]) + 3) % 10) + prompt[at + 1 :] for at in range(5)]
    changed += prompt[:4], prompt[1:], prompt + "6"  # one digit off passes a few times in a hundred
    assert sum(door.verify("cori", ANSWERS[prompt], prompt=other).accepted for other in changed) <= 1
    others = prompt[::-1], prompt[1:] + prompt[0], prompt[:3], prompt[2:], *ANSWERS.keys() - {prompt}
    found = (door.verify("cori", ANSWERS[prompt], prompt=other) for other in others)
    assert {(one.outcome, one.reason) for one in found} == {("reject", "wrong_phrase")}


def test_a_stranger_with_the_right_digits_is_refused(door):
    assert door.verify("cori", STRANGERS[FIRST], prompt=FIRST).outcome == "reject"


def test_a_recording_that_holds_the_prompt_among_other_digits_is_refused(door):
    longer = np.r_[read(ANSWERS[SECOND]), read(ANSWERS[FIRST])], RATE
    assert door.verify("cori", longer, prompt=FIRST).reason == "wrong_phrase"


def test_there_is_no_way_round_the_prompt(door, policy, enrolled):
    audio = ANSWERS[FIRST]
    for attempt in (
        lambda: door.verify("cori", audio),
        lambda: door.identify(audio),
        lambda: door.begin_verify("cori", RATE),
        lambda: door.begin_identify(RATE),
        lambda: policy.identify(audio),
        lambda: policy.listen(rate=RATE),
        *(
            lambda bad=bad: door.verify("cori", audio, prompt=bad)
            for bad in ("", "3", 38617, "38\x00617", "٣٨٦", "1" * 11)
        ),
    ):
        with pytest.raises(edgesv.Error, match="prompt"):
            attempt()
    assert policy.verify("cori", audio).reason == "no_prompt"


def test_other_modes_models_and_systems_have_no_prompts(store, tmp_path):
    (tmp_path / "old.esv").write_bytes(format1_bytes())
    for choice in {"system": "static"}, {"model": tmp_path / "old.esv"}:
        with (
            pytest.raises(edgesv.Error, match="no prompted mode"),
            edgesv.Verifier(store, mode="prompted", **choice) as door,
        ):
            door.init()
    with edgesv.Verifier(store) as door:
        door.enroll("cori", CORI[:3])
        with pytest.raises(edgesv.Error, match="phrase mode"):
            door.verify("cori", CORI[3], prompt=FIRST)


@pytest.mark.parametrize("prompt", list(TAKES)[::2])
def test_a_take_that_is_not_its_prompt_is_named(new_door, prompt):
    with pytest.raises(edgesv.EnrollmentError, match=prompt) as refusal:
        new_door.enroll("cori", TAKES | {prompt: ANSWERS[SECOND]})
    assert (refusal.value.reason, refusal.value.take) == ("wrong_phrase", prompt)


def test_a_take_in_another_voice_is_named(new_door):
    with pytest.raises(edgesv.EnrollmentError) as refusal:
        new_door.enroll("cori", TAKES | STRANGERS)
    assert (refusal.value.reason, refusal.value.take) == ("different_voice", FIRST)


def test_each_digit_is_needed_three_times(new_door):
    with pytest.raises(edgesv.EnrollmentError, match="each digit three times"):
        new_door.enroll("cori", dict(list(TAKES.items())[1:]) | {FIRST: ANSWERS[FIRST]})


def test_streaming_added_takes_and_exports(new_door, door, tmp_path):
    with edgesv.Verifier(tmp_path / "streamed.db", mode="prompted") as other:
        enrollment = other.begin_enrollment("cori", RATE)
        while enrollment.prompt:
            enrollment.feed(read(TAKES[enrollment.prompt]))
            enrollment.end_take()
        assert (enrollment.percent, enrollment.finish().takes) == (100, 6)
        assert other.enroll("cori", [ANSWERS[SECOND]], add=True).takes == 7
        other.export(tmp_path / "export")
    door.import_people(tmp_path / "export", replace=True)
    assert door.verify("cori", ANSWERS[FIRST], prompt=FIRST)


def test_prompts_are_random_and_unlike_the_last(door, clock):
    with edgesv.Policy(door, edgesv.PolicySettings(failures_before_delay=10**6), clock=clock) as policy:
        prompts = [policy.new_prompt("cori") for _ in range(300)]
    assert len(set(prompts)) > 280
    assert all(set(digits) == set("0123456789") for digits in zip(*prompts, strict=True))
    assert not any(a == b for last, own in pairwise(prompts) for a, b in zip(last, own, strict=True))


def test_a_prompt_serves_one_attempt_of_one_person_and_lapses(door, policy, clock, monkeypatch):
    door.enroll("twin", TAKES, on_warning=lambda _: None)
    ask_for(monkeypatch, FIRST, SECOND, THIRD)
    assert policy.new_prompt("cori") == FIRST
    assert policy.verify("twin", ANSWERS[FIRST]).reason == "no_prompt"
    assert policy.verify("cori", ANSWERS[SECOND]).reason == "wrong_phrase"
    assert policy.verify("cori", ANSWERS[FIRST]).reason == "no_prompt"
    policy.new_prompt("cori")
    clock.now += 20
    assert policy.verify("cori", ANSWERS[SECOND]).reason == "no_prompt"
    policy.new_prompt("cori")
    clock.now += 15
    assert policy.verify("cori", ANSWERS[THIRD]).unlock


@pytest.mark.parametrize("between", ["nothing", "silence", "a new policy"])
def test_asking_again_and_again_locks_out(door, clock, monkeypatch, between):
    policy = edgesv.Policy(door, clock=clock)
    for _ in range(5):
        assert not policy.wait_seconds("cori")
        policy.new_prompt("cori")
        if between == "silence":
            assert policy.verify("cori", (hiss(1, 1e-3), RATE)).reason == "no_speech"
        elif between == "a new policy":
            policy.close()
            policy = edgesv.Policy(door, clock=clock)
    last = policy.new_prompt("cori")
    assert policy.wait_seconds("cori") > 25
    with policy:  # nor can one be fished for during the delay, and answered after it
        clock.now += 29
        monkeypatch.setattr("edgesv.policy.policy.secure_random", lambda: 0)
        assert policy.new_prompt("cori") != last
        clock.now += 2
        assert policy.verify("cori", ANSWERS[FIRST]).reason == "no_prompt"


def test_an_answer_that_the_door_has_heard_is_refused(policy, monkeypatch):
    ask_for(monkeypatch, FIRST, SECOND, FIRST)
    reasons = []
    for seed in range(3):
        samples = read(ANSWERS[policy.new_prompt("cori")])[33 * seed :]
        reasons.append(policy.verify("cori", (samples + hiss(len(samples) / RATE, 1e-3, seed), RATE)).reason)
    assert reasons == [None, None, "playback"]


def test_the_loop_asks_again_for_each_try_and_never_identifies(door, store, monkeypatch):
    ask_for(monkeypatch, FIRST, SECOND)
    said = spoken(ANSWERS[THIRD]), claim("cori"), spoken(ANSWERS[THIRD]), spoken(ANSWERS[SECOND])
    events = play(Config(store=str(store)), *said)
    assert [event["prompt"] for event in events if event["event"] == "prompt"] == [FIRST, SECOND]
    assert decisions(events, "reason", "unlock") == [("wrong_phrase", False), (None, True)]


def test_the_loop_waits_for_all_five_digits(door, store, monkeypatch):
    ask_for(monkeypatch, SECOND)
    samples = spoken(ANSWERS[SECOND])
    power = np.convolve(samples**2, np.ones(320), "same")[(start := len(samples) // 2 - 4000) :][:8000]
    halves = np.split(samples, [start + power.argmin()])
    events = play(Config(store=str(store)), claim("cori"), halves[0], hiss(3, 1e-4), halves[1])
    assert decisions(events, "unlock") == [(True,)]


def test_the_command_line_reads_prompts_from_names_and_reports_replays(cli, tmp_path):
    store = "--store", tmp_path / "cli.db"
    assert cli("enroll", "cori", *TAKES.values(), "--mode", "prompted", *store)[0] == 0
    assert [cli("verify", "cori", ANSWERS[FIRST], "--prompt", one, *store)[0] for one in (FIRST, SECOND)] == [
        0,
        1,
    ]
    report = cli("evaluate", DIGITS, "--mode", "prompted")[1]
    assert (report["frr"], report["far"], report["replays_accepted"]) == (0, 0, 0)
    assert report["replay_trials"] == 20
    status, message = cli("enroll", "ana", shutil.copy(ANSWERS[FIRST], tmp_path / "take.opus"), *store)
    assert status == 2
    assert "must be named after" in message


def test_firmware_enrols_asks_and_decides_as_python_does(door, tmp_path):
    door.export(tmp_path / "export")
    firmware, digits = Firmware(tmp_path / "export"), ffi.new("char[6]")

    def ask(random, now=0):
        return lib.esv_policy_prompt(firmware.policy.pointer, 0, random, now, firmware.tallies, digits)

    assert REASONS[firmware.attempt(firmware.hear(ANSWERS[FIRST])).decision.reason] == "no_prompt"
    assert firmware.decide(firmware.hear(ANSWERS[FIRST])).outcome == lib.ESV_FAILED
    verdicts = []
    for random, said in zip(draws(FIRST, SECOND, FIRST, THIRD), (FIRST, FIRST, FIRST, THIRD), strict=True):
        ask(random)
        verdicts.append(firmware.attempt(firmware.hear(ANSWERS[said]), now=30 * (said == THIRD)))
    assert [REASONS[one.decision.reason] for one in verdicts] == [
        None,
        "wrong_phrase",
        "playback",
        "no_prompt",
    ]
    assert verdicts[0].decision.score == pytest.approx(
        door.verify("cori", ANSWERS[FIRST], prompt=FIRST).score, abs=1e-3
    )
    assert [ask(1, 30).wait_seconds for _ in range(3)] == [0, 0, 30]

    recordings, person = ffi.new("esv_recording[]", 6), Memory(firmware.sizes.person)
    takes = [Memory(firmware.sizes.take) for _ in TAKES]
    for index, (prompt, path) in enumerate(TAKES.items()):
        lib.esv_recording_begin(firmware.verifier, recordings + index, takes[index].pointer)
        firmware.feed(recordings + index, read(path))
        lib.esv_recording_finish(firmware.verifier, recordings + index)
        lib.esv_recording_ask(recordings + index, prompt.encode())
    assert not lib.esv_verifier_enrol(firmware.verifier, recordings, 6, person.pointer).reason
    exported = lib.esv_verifier_roster(firmware.verifier).people
    assert ffi.buffer(person.pointer, person.size) == ffi.buffer(exported, person.size)


def test_two_near_misses_are_never_joined():
    turn = ffi.new("esv_turn *", {"settings": lib.esv_policy_defaults(), "claimed": True})
    near = ffi.new("esv_decision *", {"outcome": lib.ESV_REJECT, "near": True})
    assert lib.esv_policy_joins(turn, near, 0)
    turn.prompted = True
    assert not lib.esv_policy_joins(turn, near, 0)


def test_in_firmware_a_prompt_is_for_one_person(door, tmp_path):
    door.enroll("twin", TAKES, on_warning=lambda _: None)
    door.export(tmp_path / "export")
    firmware, digits = Firmware(tmp_path / "export"), ffi.new("char[6]")
    lib.esv_policy_prompt(firmware.policy.pointer, 0, *draws(FIRST), 0, firmware.tallies, digits)
    assert [firmware.attempt(firmware.hear(ANSWERS[FIRST]), claim).unlock for claim in (1, 0)] == [
        False,
        True,
    ]
