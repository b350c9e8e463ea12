"""Users' text, on its way into a terminal or a table."""

import re

# Controls, line breaks, bytes that are no text, and what reverses the text that follows it. Not
# all that str.isprintable refuses: other spaces and joiners are part of how names are spelled.
_DISRUPTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def printable(text: str) -> str:
    """One line, with control characters written out as Python does."""
    return _DISRUPTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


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
