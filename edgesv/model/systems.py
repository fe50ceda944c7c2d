"""The papers' nine systems and the default one, as a few independent choices."""

from typing import Literal, NamedTuple

from ..errors import Error
from ..native.settings import MODES


class System(NamedTuple):
    """In each choice, "own" means as it was just after the person enrolled."""

    ubm: Literal["original", "own", "latest"] = "original"
    transform: Literal["none", "own", "latest"] = "none"
    scorer: Literal["ratio", "fused", "svm", "sparse-svm"] = "ratio"

    @property
    def rises_in_a_crowd(self) -> bool:
        """A pooled UBM cancels less of each person's phrase as others join, so all their scores rise."""
        return self.ubm != "original" and self.scorer == "ratio"

    @property
    def uses_network(self) -> bool:
        return self.scorer == "fused"

    @property
    def learns(self) -> bool:
        return self.scorer == "fused"

    @property
    def joins_tries(self) -> bool:
        return self.scorer == "fused"

    @property
    def uses_svm(self) -> bool:
        return self.scorer in ("svm", "sparse-svm")


PAPER_SYSTEMS = {
    "static": System(),
    "subm": System(ubm="own"),
    "subm-gmm": System(ubm="latest"),
    "fmaplr-spk": System(transform="own"),
    "fmaplr-latest": System(transform="latest"),
    "subm-gmm+fmaplr-spk": System(ubm="latest", transform="own"),
    "subm-gmm+fmaplr-latest": System(ubm="latest", transform="latest"),
    "map-svm": System(scorer="svm"),
    "sparse-map-svm": System(scorer="sparse-svm"),
}
DEFAULT_SYSTEM = "default"
SYSTEMS = {DEFAULT_SYSTEM: System(ubm="latest", scorer="fused"), **PAPER_SYSTEMS}
SYSTEM_NAMES = tuple(SYSTEMS)


def check_choices(mode: str | None, system: str | None) -> None:
    for kind, choice, known in ("mode", mode, MODES), ("system", system, SYSTEM_NAMES):
        if choice is not None and choice not in known:
            raise Error(f"unknown {kind} {choice!r}; choose from {', '.join(known)}")
