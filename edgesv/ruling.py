"""From speech and the people in a store to a decision."""

import math
from typing import Any

from .decision import Decision
from .door import Evidence, judge
from .errors import DamageError
from .ledger import Batch, Ruling, UndecidedError
from .listening import Speech
from .roster import Roster
from .threshold import LOOSEST_RATE


def rule(
    roster: Roster, claim: str | None, speech: Speech, false_accept_rate: float, unsaved: Batch | None
) -> Ruling:
    """Verifies a claim, or with None identifies."""
    who = None if claim is None else roster.who(claim)
    claim = who.name if who else None
    # A stranger gets one chance for each person.
    threshold = roster.threshold(false_accept_rate / (1 if claim else max(1, roster.count())))
    if speech.retry_reason:
        return Ruling(_decision(speech, "retry", claim, None, threshold, speech.retry_reason), who)
    if not (names := [claim] if claim else roster.candidates(speech)):
        return Ruling(_decision(speech, "reject", None, None, threshold, "nobody_enrolled"), None)
    try:
        return _judge(roster, names, roster.compare(names, speech, unsaved), claim, speech, threshold)
    except DamageError as damage:
        # The others may still come in. A rejection is no answer: the speaker may be the damaged one.
        if names := roster.comparable(names, speech, unsaved):
            ruling = _judge(roster, names, roster.compare(names, speech, unsaved), claim, speech, threshold)
            if ruling.decision.accepted:
                return ruling
            undecided = UndecidedError(*damage.args)
            undecided.ruling = ruling
            raise undecided from None
        raise


def _judge(
    roster: Roster, names: list[str], evidence: Evidence, claim: str | None, speech: Speech, threshold: float
) -> Ruling:
    best, reason = judge(evidence, threshold)
    if not math.isfinite(score := float(evidence["score"][best])):
        raise roster.store.damaged("a score is not a number")
    who = roster.who(names[best])
    if not reason:
        decision = _decision(speech, "accept", who.name, score, threshold, None)
    elif speech.coarse and score >= roster.threshold(LOOSEST_RATE):
        decision = _decision(speech, "retry", claim, score, threshold, "low_resolution")
    elif evidence["drowned"][best]:
        decision = _decision(speech, "retry", claim, score, threshold, "too_noisy")
    else:
        decision = _decision(speech, "reject", claim, score, threshold, reason)
    return Ruling(decision, who, not all(evidence["veto"].tolist()), bool(evidence["teaches"][best]))


def _decision(speech: Speech, *answer: Any) -> Decision:
    return Decision(*answer, snr_db=speech.snr_db, speech_seconds=speech.seconds)
