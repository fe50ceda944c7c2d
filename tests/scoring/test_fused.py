"""The default system: its three kinds of evidence, and its verdicts."""

from copy import replace
from functools import partial

import numpy as np
import pytest
import reference
from helpers import CORI, JOHN, RATE, STRANGER, clipped, hiss, other_words, random_gaussians, read
from sounds import tone, under

from edgesv import Error, Verifier
from edgesv.audio.listening import listen
from edgesv.model.model import load_model
from edgesv.model.setup import Setup
from edgesv.native.binding import lib
from edgesv.native.frontend import EMBEDDING
from edgesv.native.mixture import Mixture
from edgesv.native.records import SHORTLIST, TERMS, Records, Take, direction
from edgesv.people.roster import temporary_roster

MODEL = load_model(None)
SETUP = Setup(MODEL, "phrase", "default")


def heard(paths):
    return [listen(SETUP.frontend, path) for path in paths]


def takes(paths):
    return SETUP.enrolment_takes(heard(paths))


def test_the_evidence_follows_its_references():
    john, cori, (attempt,) = heard(JOHN[:3]), heard(CORI[:3]), heard(JOHN[3:])
    with temporary_roster(SETUP) as roster:
        roster.add("john", john)
        roster.add("cori", cori)
        (evidence,) = roster.compare(["john"], attempt)
    site = [np.array([take.segments[0].embedding for take in person]) for person in (john, cori)]
    network, _, phrase, *_ = evidence["terms"]
    assert network == pytest.approx(
        reference.network_term(site, site[0], attempt.segments[0].embedding), abs=1e-4
    )
    assert phrase == pytest.approx(
        reference.phrase_term([take.features for take in john], attempt.features), abs=0.01
    )
    assert evidence["score"] == pytest.approx(
        evidence["terms"] @ MODEL.fusion["phrase"].wide.weights[: len(TERMS)], abs=1e-4
    )


def test_the_right_voice_with_other_words_is_told_so(door, store):
    attempt = other_words(read(JOHN[3])), RATE
    with Verifier(store, false_accept_rate=0.5) as lenient:
        for decision in door.verify("john", attempt), door.identify(attempt), lenient.verify("john", attempt):
            assert (decision.outcome, decision.reason) == ("reject", "wrong_phrase")
    assert door.verify("john", (other_words(read(CORI[3])), RATE)).reason == "different_voice"


def test_a_scrap_of_the_phrase_is_not_the_phrase(door):
    samples = read(JOHN[3])
    assert door.verify("john", (samples[: len(samples) * 2 // 5], RATE)).reason == "wrong_phrase"


def test_free_mode_takes_any_words(store):
    with Verifier(store, mode="free") as door:
        door.enroll("john", [(np.concatenate([read(path) for path in JOHN[:3]]), RATE)])
        assert door.verify("john", (np.roll(read(JOHN[3]), RATE), RATE))
        assert door.verify("john", STRANGER[3]).reason == "different_voice"


def test_audio_too_poor_to_decide_is_a_retry(door):
    samples = np.pad(read(JOHN[3]), RATE // 2)
    assert door.verify("john", (clipped(samples, 0.4), RATE)).reason == "clipped"
    assert door.verify("john", (clipped(samples, 0.01), RATE))
    decisions = [
        door.verify("john", (samples + hiss(len(samples) / RATE, samples.std() * 10 ** (-snr / 20)), RATE))
        for snr in range(-12, 0, 2)
    ]
    assert {decision.outcome for decision in decisions[:3]} == {"retry"}
    assert "too_noisy" in {decision.reason for decision in decisions}


def test_identify_finds_a_person_behind_a_crowd(door):
    for number in range(2 * SHORTLIST):
        door.enroll(str(number), CORI[:3])
    door.enroll("last", STRANGER[:3])
    assert door.identify(STRANGER[3]).name == "last"
    assert door.identify(STRANGER[3]).score == door.verify("last", STRANGER[3]).score


def test_learning_never_outweighs_the_enrolment():
    records = Records(MODEL.ubm)
    person = enrolled = records.enrolled(takes(JOHN[:3]))
    (other,) = takes(CORI[:1])
    for _ in range(50):
        person = records.learnt(person, enrolled, other)
    halfway = records.enrolled([other] * 3, enrolled)
    np.testing.assert_allclose(direction(person), direction(halfway), atol=1e-4)


@pytest.mark.parametrize("fill", [0x7F, 0xFF])
def test_a_garbled_record_gives_an_error_not_a_score(fill):
    records = Records(MODEL.ubm)
    door, take = SETUP.adapted(records, records.empty_pool), Take(MODEL.ubm, heard(JOHN[:1])[0].segments)
    with pytest.raises(Error, match="damaged"):
        door.compare(take, [bytes([fill]) * len(records.nobody)])
    with pytest.raises(Error, match="damaged"):
        SETUP.adapted(records, bytes([fill]) * len(records.empty_pool))


def test_saying_the_phrase_over_earns_no_bonus_for_length():
    once, thrice = (listen(SETUP.frontend, (np.tile(read(STRANGER[3]), times), RATE)) for times in (1, 3))
    with temporary_roster(SETUP) as roster:
        roster.add("john", heard(JOHN[:3]))
        short, long = (
            roster.compare(["john"], one)["terms"][0, TERMS.index("length")] for one in (once, thrice)
        )
    assert long < short


def evidence_in(setup, attempt):
    with temporary_roster(setup) as roster:
        roster.add("john", heard(JOHN[:3]))
        return roster.compare(["john"], attempt)[0]


def test_free_speech_has_terms_of_its_own():
    attempt = listen(SETUP.frontend, (np.tile(read(JOHN[3]), 2), RATE))
    phrase, free = (
        dict(zip(TERMS, evidence_in(SETUP._replace(mode=mode), attempt)["terms"], strict=True))
        for mode in ("phrase", "free")
    )
    assert free["mixture"] > 2 * phrase["mixture"] > 0
    assert phrase["length"] < free["length"] == pytest.approx(np.log(230 / 150))


def test_the_whole_match_must_reach_the_model_s_limit():
    usual = MODEL.fusion["phrase"]
    strict = MODEL.fusion | {"phrase": usual._replace(wide=usual.wide._replace(least_phrase=(0.95, 0.95)))}
    (attempt,) = heard(JOHN[3:])
    assert not evidence_in(SETUP, attempt)["veto"]
    assert evidence_in(SETUP._replace(model=replace(MODEL, fusion=strict)), attempt)["veto"]


def test_a_take_that_is_empty_or_of_another_model_is_an_error():
    records = Records(MODEL.ubm)
    model, john = SETUP.adapted(records, records.empty_pool), records.enrolled(takes(JOHN[:3]))
    for ubm, cause in (MODEL.ubm, "too little"), (Mixture(*random_gaussians(8, 10)), "out of range"):
        with pytest.raises(Error, match=cause):
            model.compare(Take(ubm, []), [john])


@pytest.mark.parametrize("mode", ["phrase", "free"])
def test_a_take_is_refused_only_if_it_plainly_does_not_belong(mode):
    records, fusion = Records(MODEL.ubm), MODEL.fusion[mode]
    model = SETUP._replace(mode=mode).adapted(records, records.empty_pool)

    def refused(margin, phrase=None):
        terms = [{"quiet": 1, "phrase": phrase or 0}.get(term, 0) for term in TERMS]
        evidence = {"score": fusion.least_belonging + margin, "terms": terms}
        return bool(lib.esv_judge_take(model.memory.pointer, [evidence | {"veto": 2 * bool(phrase)}]))

    assert [refused(margin) for margin in (-0.1, 0.1, 1.3)] == [True, mode == "phrase", False]
    if mode == "phrase":
        assert [refused(9, share * fusion.wide.least_phrase[0]) for share in (0.8, 0.9)] == [True, False]


def test_the_terms_tell_a_move_a_lesson_and_a_place_outside_the_pool():
    records = Records(MODEL.ubm)
    john, cori = (records.enrolled(takes(paths[:3])) for paths in (JOHN, CORI))
    samples = read(JOHN[3])
    clear, noisy = (
        Take(MODEL.ubm, listen(SETUP.frontend, (samples + hiss(len(samples) / RATE, level), RATE)).segments)
        for level in (0, samples.std() / 4)
    )

    def terms(take, person, pooled):
        (evidence,) = SETUP.adapted(records, records.pooled([pooled])).compare(take, [person])
        return dict(zip(TERMS, evidence["terms"], strict=True))

    usual, moved = terms(clear, john, john), terms(noisy, john, john)
    assert (usual["mismatch"], usual["learnt"], usual["unpooled"], usual["quiet"]) == (0, 0, 0, 1)
    assert moved["mismatch"] > 0.2 and moved["quiet"] == 0
    assert terms(clear, john, cori)["unpooled"] > 0.15
    assert terms(clear, records.learnt(john, john, clear), john)["learnt"] == pytest.approx(1 / 4, abs=0.01)


def test_takes_that_are_too_alike_cost_an_attempt_of_the_same_clarity():
    records, samples = Records(MODEL.ubm), read(JOHN[3])
    model, john = SETUP.adapted(records, records.empty_pool), records.enrolled(takes(JOHN[:3]))

    def compared(likeness, noise=0):
        """With the length that the mean of three takes has at that cosine."""
        person = np.frombuffer(john, np.float32).copy()
        person[EMBEDDING] = np.sqrt((1 + 2 * likeness) / 3)
        speech = listen(SETUP.frontend, (samples + hiss(len(samples) / RATE, noise * samples.std()), RATE))
        (evidence,) = model.compare(SETUP.take(speech), [person.tobytes()])
        return evidence["terms"][TERMS.index("shared mark")], evidence["score"]

    (usual, score), (steady, lowered), (steadier, _) = map(compared, (0.5, 0.85, 0.9))
    assert usual == 0 < steady == pytest.approx(steadier - 0.05, abs=1e-3)
    assert lowered < score - 0.5
    assert compared(0.85, noise=0.25)[0] < steady / 2


def test_a_whine_counts_as_shared_only_if_the_takes_had_it_too():
    records, whine = Records(MODEL.ubm), partial(under, sound=tone(2000, 9), decibels=-20)
    model = SETUP.adapted(records, records.empty_pool)
    *marked, attempt = takes([(whine(read(path)), RATE) for path in JOHN])

    def mark(own):
        person = np.frombuffer(records.enrolled(own), np.float32).copy()
        person[EMBEDDING] = np.sqrt((1 + 2 * 0.7) / 3)
        return model.compare(attempt, [person.tobytes()])["terms"][0, TERMS.index("shared mark")]

    assert mark(marked) > mark(takes(JOHN[:3])) + 0.03


def test_a_weight_on_a_term_that_is_still_to_come_is_a_newer_format():
    records, usual = Records(MODEL.ubm), MODEL.fusion["phrase"]
    later = usual._replace(narrow=usual.narrow._replace(weights=(*usual.narrow.weights[:-1], 1)))
    setup = SETUP._replace(model=replace(MODEL, fusion=MODEL.fusion | {"phrase": later}))
    with pytest.raises(Error, match="newer"):
        setup.adapted(records, records.empty_pool)
