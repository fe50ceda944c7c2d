"""People's names: which are allowed, and the form in which they are compared."""

from .errors import EnrollmentError, UnknownPersonError

MAX_NAME_LENGTH = 200


def normal_name(name: object) -> str | None:
    """The form in which a name is stored and compared, or None if it cannot be one."""
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
        return None
    if name.isascii():  # which spares a small board the Unicode tables
        return (name.strip() or None) if name.isprintable() else None
    import unicodedata

    if any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in name):
        return None
    # Inside a name, invisible marks join or part letters. At its ends, a BOM or a paste left them.
    blank = "".join(letter for letter in name if letter.isspace() or unicodedata.category(letter) == "Cf")
    return unicodedata.normalize("NFC", name.strip(blank)) or None


def check_name(name: object) -> str:
    if not (normal := normal_name(name)):
        rule = f"a name is 1 to {MAX_NAME_LENGTH} characters of text, without control characters"
        raise EnrollmentError(rule, "bad_name")
    return normal


def unknown_person(name: object) -> UnknownPersonError:
    return UnknownPersonError(f"nobody named {name!r} is enrolled")
