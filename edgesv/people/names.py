"""People's names: which are allowed, and the form in which they are compared."""

from ..errors import EnrollmentError, Error, UnknownPersonError

MAX_NAME_LENGTH = 200
_RULE = f"1 to {MAX_NAME_LENGTH} characters of text in Unicode NFC, without control characters"
# A character may come as four, before NFC; and a store may hold a name that NFC made three times as long.
_LONGEST_SPELLING = 4 * MAX_NAME_LENGTH


def normal_name(name: object) -> str | None:
    """The form in which a name is stored and compared, or None if it cannot be one."""
    if not isinstance(name, str) or len(name) > _LONGEST_SPELLING:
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
    """For a new person."""
    if not (normal := normal_name(name)) or len(normal) > MAX_NAME_LENGTH:
        raise EnrollmentError(f"a name is {_RULE}", "bad_name")
    return normal


def check_operator(by: object) -> str | None:
    """Whom the audit log names for an action, if anyone."""
    try:
        return None if by is None else check_name(by)
    except EnrollmentError:
        raise Error(f"`by` is {_RULE}") from None


def unknown_person(name: object) -> UnknownPersonError:
    return UnknownPersonError(f"nobody named {name!r} is enrolled")
