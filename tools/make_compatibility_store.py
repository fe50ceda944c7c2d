"""Makes the store in tests/data that every later release must open with the same decisions.

Once a format is released its store is frozen: run this only for a new format.
"""

import json
from dataclasses import asdict
from pathlib import Path

from edgesv import Verifier
from edgesv.demo import VOICES
from edgesv.folders import people_in
from edgesv.ledger import Batch
from edgesv.store import FORMAT_VERSION, timestamp

STORE = Path(__file__).parents[1] / f"tests/data/format{FORMAT_VERSION}.store"


def main():
    voices = people_in(VOICES)
    cori, john, _ = voices.values()
    STORE.unlink(missing_ok=True)
    with Verifier(STORE) as door:
        door.enroll("Zoë 'Cori' 李", cori[:3])
        door.enroll("john", john[:3])
        who = door.who("john")
        lines = [(who, {"outcome": "accept"}), (None, {"outcome": "reject"})]
        door.commit(Batch({who: [door.hear(john[3])]}, {who: timestamp()}, lines))
        attempts = [
            [
                claim,
                str(takes[3].relative_to(VOICES)),
                asdict(door.decide(claim, door.hear(takes[3])).decision),
            ]
            for claim in [None, *door.people()]
            for takes in voices.values()
        ]
        expected = {"people": door.details(), "audit": door.audit_log(), "attempts": attempts}
    STORE.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
