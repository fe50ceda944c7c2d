"""What the tests of prompted mode share: the bundled answers, and a way to be asked for them."""

from edgesv.audio.folders import DIGITS, people_in

TAKES = {path.stem: path for path in people_in(DIGITS / "enroll")["synthetic-cori"]}
ANSWERS, STRANGERS = ({path.stem: path for path in paths} for paths in people_in(DIGITS / "test").values())
FIRST, SECOND, THIRD = ANSWERS


def draws(*prompts):
    """The random numbers that make one person's prompts these."""
    for last, prompt in zip(("     ", *prompts), prompts, strict=False):
        number, unit = 0, 1
        for place, digit in enumerate(prompt):
            allowed = [one for one in "0123456789" if one not in (last[place], f" {prompt}"[place])]
            number, unit = number + unit * allowed.index(digit), unit * len(allowed)
        yield number


def ask_for(monkeypatch, *prompts):
    monkeypatch.setattr("edgesv.policy.policy.secure_random", draws(*prompts).__next__)
