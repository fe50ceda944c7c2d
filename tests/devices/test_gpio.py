"""Which chip a line is taken from. on_system.py tries the same on a kernel's own chips."""

import errno
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

import edgesv
from edgesv.devices.gpio import Button, ButtonSettings, Relay, RelaySettings


@pytest.fixture(params=[(Relay, RelaySettings), (Button, ButtonSettings)], ids=["relay", "button"])
def chip_of(request, tmp_path, monkeypatch):
    """A chip is a file in tmp_path that lists the names of its lines."""
    gpiod, (part, settings), taken = pytest.importorskip("gpiod"), request.param, []

    def offset(path, line):
        names = Path(path).read_text().split()
        if isinstance(line, str) and line not in names:
            raise OSError(errno.ENOENT, "No such file or directory")
        return names.index(line) if line in names else line

    def request_lines(path, consumer, config):
        offset(path, *config)
        taken.append(Path(path).name)

    def chip_of(line, chip="gpiochip0"):
        part(settings(line=line, active_low=False, chip=str(tmp_path / chip)))
        return taken.pop()

    monkeypatch.setattr(settings, "chip", str(tmp_path / "gpiochip0"))
    monkeypatch.setattr(gpiod, "request_lines", request_lines)
    monkeypatch.setattr(
        gpiod,
        "Chip",
        lambda path: nullcontext(SimpleNamespace(line_offset_from_id=lambda n: offset(path, n))),
    )
    for number, names in (0, "PWR_GPIO LED"), (1, "LED RESET"), (4, "GPIO17 RESET"):
        (tmp_path / f"gpiochip{number}").write_text(names)
    return chip_of


def test_a_name_finds_its_chip(chip_of, tmp_path):
    assert chip_of("GPIO17") == "gpiochip4"
    (tmp_path / "gpiochip0").unlink()
    (tmp_path / "gpiochip9").symlink_to("gpiochip4")
    assert chip_of("GPIO17") == "gpiochip4"


def test_the_default_chip_comes_first_and_has_every_number(chip_of):
    assert chip_of("LED") == chip_of(17) == "gpiochip0"


def test_a_name_on_two_other_chips_is_refused_until_one_is_chosen(chip_of):
    with pytest.raises(edgesv.Error, match=r"gpiochip1 and .*gpiochip4 each have"):
        chip_of("RESET")
    assert chip_of("RESET", "gpiochip1") == "gpiochip1"


@pytest.mark.parametrize(
    ("line", "chip", "cause"),
    [
        ("GPIO99", "gpiochip0", "no such line"),
        ("GPIO17", "gpiochip1", "no such line"),
        ("GPIO17", "gpiochip2", "No such file"),
    ],
)
def test_no_other_line_or_chip_stands_in(chip_of, line, chip, cause):
    with pytest.raises(edgesv.Error, match=cause):
        chip_of(line, chip)
