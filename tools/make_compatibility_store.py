"""Makes the store in tests/data that every later release must open with the same decisions.

Once a format is released its store is frozen: run this only for a new format.
"""

import json
from dataclasses import asdict
from pathlib import Path

from rigs.store import commit

from edgesv import Verifier
from edgesv.audio.folders import VOICES, people_in
from edgesv.events import timestamp
from edgesv.storage.store import FORMAT_VERSION
from edgesv.verifier import handle_of

STORE = Path(__file__).parents[1] / f"tests/data/format{FORMAT_VERSION}.store"


def main():
    voices = people_in(VOICES)
    cori, john, _ = voices.values()
    STORE.unlink(missing_ok=True)
    with Verifier(STORE) as door:
        door.enroll("Zoë 'Cori' 李", cori[:3])
        door.enroll("john", john[:3])
        lines = [("john", {"outcome": "accept"}), (None, {"outcome": "reject"})]
        commit(door, {"john": [handle_of(door).hear(john[3])]}, {"john": timestamp()}, lines)
        attempts = [
            [
                claim,
                str(takes[3].relative_to(VOICES)),
                asdict(handle_of(door).decide(claim, handle_of(door).hear(takes[3]))),
            ]
            for claim in [None, *door.people()]
            for takes in voices.values()
        ]
        expected = {"people": door.details(), "audit": door.audit_log(), "attempts": attempts}
    STORE.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
