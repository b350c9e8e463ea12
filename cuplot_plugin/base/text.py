"""Users' text, on its way into a terminal or a table."""

import re


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def printable(text: str) -> str:
    """One line, with control characters written out as Python does."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shown(value: object) -> str:
    """A config's value, as an override would give it."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def domain_name(name: str, severity: int) -> str:
    """As in the host's log: `fog5`. A domain without a severity has its name alone."""
    return f"{name}{severity or ''}"


def csv_cell(value: object) -> object:
    """A spreadsheet would take some texts for formulas."""
    if not isinstance(value, str):
        return value
    return "'" * looks_like_a_formula(value) + printable(value)


def looks_like_a_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))
