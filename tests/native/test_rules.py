"""The core's rules on made-up evidence, which reaches corners that recordings do not."""

import numpy as np
import pytest

from edgesv.native.binding import REASONS, ffi, lib
from edgesv.native.frontend import EMBEDDING
from edgesv.native.records import MAX_POOLED, plain_evidence
from edgesv.native.rules import OUTCOMES, Voices, decide
from edgesv.native.settings import Threshold


def decided(scores, level=3, coarse=False, **fields):
    evidence = plain_evidence(scores)
    for name, values in fields.items():
        evidence[name] = values
    return decide(Threshold(level, 1, 0), 0.001, 1, 1, None, coarse, evidence)


def answer(*arguments, **options):
    decision = decided(*arguments, **options)
    return OUTCOMES.get(decision.outcome), REASONS[decision.reason], decision.who


@pytest.mark.parametrize("level", [3, np.nan, -np.inf])
@pytest.mark.parametrize("score", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_a_failure(score, level):
    assert answer([score], level) == (None, "error", lib.ESV_NOBODY)


def test_nothing_passes_a_threshold_that_is_not_a_number():
    assert answer([9], np.nan)[0] == "reject"


@pytest.mark.parametrize(
    ("scores", "vetoes", "expected"),
    [
        ([3], [0], ("accept", None, 0)),
        ([2.99], [0], ("reject", "different_voice", 0)),
        ([9], [2], ("reject", "wrong_phrase", 0)),
        ([4, 5, 1, 4.5], [0, 0, 0, 0], ("accept", None, 1)),
        ([1, 2, 0], [0, 0, 0], ("reject", "different_voice", 1)),
        ([9, 4, 8], [2, 0, 2], ("accept", None, 1)),
        ([np.nan, np.inf, 4], [0, 0, 0], ("accept", None, 2)),
    ],
)
def test_the_best_without_a_veto_wins(scores, vetoes, expected):
    assert answer(scores, veto=vetoes) == expected


def test_near_is_within_a_decade_and_on_the_phrase():
    assert [bool(decided([score]).near) for score in (1.99, 2, 9)] == [False, True, True]
    assert not decided([9], veto=[2]).near


def test_only_a_clear_accept_of_the_phrase_alone_is_confident():
    assert [bool(decided([score], teaches=1).confident) for score in (3.24, 3.25)] == [False, True]
    assert not decided([9], teaches=0).confident


def test_poor_audio_changes_the_reason_and_never_accepts():
    assert answer([2], coarse=True)[:2] == ("retry", "low_resolution")
    assert answer([-5], coarse=True)[:2] == ("reject", "different_voice")
    assert answer([2], excuse=lib.ESV_TOO_NOISY)[:2] == ("retry", "too_noisy")


def test_a_pool_takes_so_many_distinct_voices():
    voices = list(np.eye(MAX_POOLED + 1, EMBEDDING, dtype=np.float32))
    assert Voices(voices[:-2]).offer(voices[-1])
    assert not Voices(voices[:-1]).offer(voices[-1])
    assert not Voices(voices[:3]).offer(voices[1])


def test_only_a_fresh_near_miss_joins():
    def joins(outcome=lib.ESV_REJECT, near=True, age=30):
        turn = ffi.new("esv_turn *", {"claimed": True, "now": age})
        return lib.esv_policy_joins(turn, [{"outcome": outcome, "near": near}], 0)

    assert joins()
    assert not any([joins(age=30.1), joins(near=False), joins(lib.ESV_ACCEPTED)])
