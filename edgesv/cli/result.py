"""What a command hands back to the command line."""

import sys
from typing import NamedTuple

EXIT_STATUS = {"accept": 0, "reject": 1, "error": 2, "retry": 3}


class Result(NamedTuple):
    text: str | None  # None if the command has printed all it has to say
    data: object  # for --json
    status: int = 0


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say_warning(warning: Exception) -> None:
    print(f"edgesv: warning: {warning}", file=sys.stderr)
