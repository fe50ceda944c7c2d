"""Settings as frozen dataclasses that check their own values, and how to fill them from a TOML table."""

from dataclasses import MISSING, field, fields, is_dataclass
from typing import Any, get_args

from .errors import Error

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def within(low: float, high: float, default: Any = MISSING) -> Any:
    return field(default=default, metadata={"range": (low, high)})


class Options:
    def __post_init__(self: Any) -> None:
        for option in fields(self):
            value, kinds = getattr(self, option.name), get_args(option.type) or (option.type,)
            if type(value) not in kinds and not (float in kinds and type(value) is int):
                wanted = " or ".join(
                    _KINDS.get(kind, "a [table]") for kind in kinds if kind is not type(None)
                )
                raise Error(f"{option.name} must be {wanted}, not {value!r:.40}")
            if isinstance(value, str):
                if not value or "\0" in value:
                    raise Error(f"{option.name} {'holds a NUL' if value else 'is empty'}")
            elif value is not None and "range" in option.metadata:
                low, high = option.metadata["range"]
                if not low <= value <= high:
                    raise Error(f"{option.name} must be from {low:g} to {high:g}, not {value!r}")


def from_table[Kind](kind: type[Kind], table: dict[str, Any]) -> Kind:
    options = {option.name: option for option in fields(kind)}  # type: ignore[arg-type]
    values = dict(table)
    for key, value in table.items():
        if key not in options:
            import difflib

            alike = difflib.get_close_matches(key.lower(), options, 1)
            hint = f"did you mean {alike[0]!r}?" if alike else f"the keys here are {', '.join(options)}"
            raise Error(f"unknown key {key!r}; {hint}")
        inner: Any = (get_args(options[key].type) or (options[key].type,))[0]
        if is_dataclass(inner) and isinstance(value, dict):
            try:
                values[key] = from_table(inner, value)  # type: ignore[arg-type]
            except Error as error:
                raise Error(f"[{key}] {error}") from None
    for name, option in options.items():
        if option.default is MISSING and name not in table:
            raise Error(f"{name} is required")
    return kind(**values)
