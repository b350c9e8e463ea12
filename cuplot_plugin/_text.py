"""Users' text, on its way into a terminal or a table."""


def printable(text: str) -> str:
    """One line, with control characters written out as Python does."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shown(value: object) -> str:
    """A config's value, as an override would give it."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
