"""The error for a mistake of the user's, and help with wording it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MOST_LISTED = 25


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command line exits with 2."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not in `known`, with the nearest one that is."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    message = f"Unknown {what} {name!r}."
    for nearest in difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5):
        message += f" Did you mean {by_lower_case[nearest]!r}?"
    if len(by_lower_case) <= _MOST_LISTED:
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return InputError(message)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:300]


def is_out_of_memory(error: BaseException) -> bool:
    """torch's CPU allocator raises a plain RuntimeError, so only the text tells."""
    signs = ("out of memory", "can't allocate memory", "std::bad_alloc")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Running out of memory keeps its type, which callers catch, and gets the outermost advice."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            error.__notes__ = [advice]
        raise


def explanation(error: BaseException) -> str:
    """For the end of a command or a job."""
    if isinstance(error, InputError):
        return str(error)
    if is_out_of_memory(error):
        advice = getattr(error, "__notes__", ["Close other programs, or use a larger machine."])
        return f"out of memory ({first_line(error)}). {advice[-1]}"
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and free space."
    return first_line(error)
