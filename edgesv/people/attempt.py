"""From speech and the people in a store to the core's decision."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..audio.listening import NOT_SPEECH, Speech
from ..errors import DamageError
from ..native.binding import REASONS
from ..native.records import plain_evidence
from ..native.rules import OUTCOMES, bar, decide
from ..scoring.fused import Lessons
from .decision import Decision
from .ledger import Who
from .roster import Roster


class UndecidedError(DamageError):
    """Someone who might be the speaker is damaged. `decision` is the rejection by everyone else."""

    decision: Any


def attempt(
    roster: Roster,
    claim: Who | None,
    speech: Speech,
    rate: float,
    lessons: Callable[[Sequence[str]], Lessons] = lambda _: {},
) -> tuple[Who | None, Any]:
    """Verifies a claim, or with None identifies, as if people had learnt their `lessons`. It writes nothing.

    Returns the claimed person or else the best match, even if refused, and an `esv_decision`.
    """

    def among(names: list[str]) -> tuple[Who | None, Any]:
        evidence = roster.compare(names, speech, lessons(names)) if names else plain_evidence([])
        line, chances = roster.calibrated_setup().threshold_line, 1 if claim else roster.count()
        decision = decide(line, rate, chances, roster.crowd(), speech.retry_reason, speech.coarse, evidence)
        if decision.status:
            raise roster.store.damaged("a score is not a number")
        who = roster.who(names[decision.who]) if names else claim
        # Other sounds are nobody's attempt, and a stranger is not told whom they resemble.
        is_theirs = OUTCOMES[decision.outcome] == "accept" or (
            claim and speech.retry_reason not in NOT_SPEECH
        )
        reason = roster.bar(who) if who and is_theirs else None
        return who, bar(decision, reason) if reason else decision

    names = [] if speech.retry_reason else [claim.name] if claim else roster.candidates(speech)
    try:
        return among(names)
    except DamageError as damage:
        # The others may still come in. A rejection is no answer: the speaker may be the damaged one.
        if not (intact := roster.comparable(names, speech, lessons)):
            raise
        who, decision = among(intact)
        if OUTCOMES[decision.outcome] == "accept":
            return who, decision
        undecided = UndecidedError(*damage.args)
        undecided.decision = decision
        raise undecided from None


def told[Kind: Decision](
    kind: type[Kind], decision: Any, claim: Who | None, who: Who | None, speech: Speech, **more: Any
) -> Kind:
    """An `esv_decision`, for the user."""
    outcome: Any = OUTCOMES[decision.outcome]
    named = who if outcome == "accept" else claim
    score = None if math.isnan(decision.score) else decision.score
    fields = outcome, named.name if named else None, score, decision.threshold, REASONS[decision.reason]
    return kind(*fields, snr_db=speech.snr_db, speech_seconds=speech.seconds, **more)
