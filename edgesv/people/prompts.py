"""Prompts: the digits that a recording should say."""

import os
import re
from pathlib import Path

from ..errors import Error
from ..native.binding import ffi, lib

# Each digit three times, at least once at an end, and never twice beside the same other: so each can be told
# from its neighbours.
ENROLLMENT_PROMPTS = "24931", "89706", "02345", "41653", "10872", "75869"
_RULE = f"{lib.ESV_LEAST_DIGITS} to {lib.ESV_MOST_DIGITS} digits"


def _is_prompt(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isdigit() and lib.esv_is_prompt(text.encode())


def check_prompt(mode: str, prompt: object) -> str | None:
    """Prompted mode needs one, and no other takes one."""
    if mode != "prompted":
        if prompt is not None:
            raise Error(f"a prompt is for a store in prompted mode, and this one is in {mode} mode")
        return None
    if prompt is None:
        raise Error("in prompted mode a recording needs its prompt: the digits that were asked for")
    if not _is_prompt(prompt):
        raise Error(f"a prompt is text of {_RULE}, such as '07294', not {prompt!r:.40}")
    return str(prompt)


def check_claim(mode: str, name: object) -> None:
    if mode == "prompted" and name is None:
        raise Error("prompted mode does not identify: it needs a claimed name, to ask that person for digits")


def secure_random() -> int:
    return int.from_bytes(os.urandom(8))


def random_prompt() -> str:
    """For one attempt without a policy."""
    lib.esv_policy_ask(ffi.new("esv_turn *"), prompt := ffi.new("esv_prompt *"), secure_random())
    return str(ffi.string(prompt.digits).decode())


def prompt_in_name(path: Path) -> str:
    """As in 07294.wav or 07294-2.wav."""
    longest, *others = sorted(re.findall("[0-9]+", path.stem), key=len, reverse=True) or [""]
    if not _is_prompt(longest) or (others and len(others[0]) == len(longest)):
        raise Error(f"{str(path)!r} must be named after the {_RULE} that it says, as in 07294.wav")
    return str(longest)
