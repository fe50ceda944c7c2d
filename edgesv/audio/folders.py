"""Finds recordings in folders, past the stray files that collect there."""

import os
from pathlib import Path

from ..errors import Error

VOICES = Path(__file__).parents[1] / "data/demo"
DIGITS = VOICES.with_name("digits")  # a site in prompted mode
AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
    *(".aif", ".aiff", ".aifc", ".au", ".caf", ".sph"),
}
# Recordings all the same. Passing over them would silently change a result, so they are read, and refused.
_UNREADABLE_SUFFIXES = {".m4a", ".aac", ".wma", ".amr", ".webm", ".mp4", ".3gp", ".3gpp", ".mka"}


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(
            path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir"))
        )
    except OSError as error:
        raise Error(f"cannot read the folder {os.fspath(folder)!r}: {error.strerror}") from None


def is_recording(path: Path) -> bool:
    """By its name."""
    return path.suffix.lower() in AUDIO_SUFFIXES | _UNREADABLE_SUFFIXES and not path.is_dir()


def recordings(folder: Path, required: bool = False) -> list[Path]:
    """Every recording at any depth, in order of name."""
    found = []
    for path in _entries(folder):
        if is_recording(path):
            found.append(path)
        elif path.is_dir() and not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
            found += recordings(path)
    if required and not found:
        raise Error(f"there are no recordings in {os.fspath(folder)!r}")
    return found


def people_in(folder: Path) -> dict[str, list[Path]]:
    """The recordings of each subfolder that has any."""
    return {path.name: clips for path in _entries(folder) if path.is_dir() and (clips := recordings(path))}


def speakers_in(folder: Path) -> list[list[Path]]:
    """A folder's own recordings are one speaker's, and each subfolder is another's."""
    own = [path for path in _entries(folder) if is_recording(path)]
    return [clips for clips in (own, *people_in(folder).values()) if clips] or [
        recordings(folder, required=True)
    ]
