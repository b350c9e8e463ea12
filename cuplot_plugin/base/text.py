"""Formatting values and users' text for a name, a terminal or a table."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable

# These are controls, line breaks, undecoded bytes, and marks that reverse the text after them.
# `str.isprintable` also refuses other spaces and joiners, which are part of how names are spelled.
_DISRUPTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def printable(text: str) -> str:
    """Return the text on one line, with control characters written out as Python does."""
    return _DISRUPTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def format_value(value: object) -> str:
    """Return a config's value as one would type it in an override."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def short_hash(value: object, digits: int = 8) -> str:
    """Return the first digits of the SHA-256 of the value's JSON. Stored names are made of it."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:digits]


def domain_name(name: str, severity: int) -> str:
    """Return a name such as `fog5`, as in the host's log. A severity of 0 is left out."""
    return f"{name}{severity or ''}"


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return the rows as CSV. The caller passes users' text through `csv_cell`."""
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()


def csv_cell(value: object) -> object:
    """Return the value as a CSV cell that no spreadsheet takes for a formula."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if looks_like_a_formula(value) else printable(value)


def looks_like_a_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))
