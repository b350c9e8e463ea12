"""The package's errors and warnings, and help with wording them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MAX_NAMES_LISTED = 25


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy, and the command line exits with 2."""


class ClassCountError(InputError):
    """A model or its weights have another number of classes than was asked for."""


class TinyBatchWarning(RuntimeWarning):
    """A batch is too small for its BatchNorm statistics to be trusted."""


class CollapseWarning(RuntimeWarning):
    """Nearly all recent predictions fall into a few classes."""


class FallbackWarning(RuntimeWarning):
    """The evidence is against adapting, so the source model has taken over."""


class SlowGradientWarning(UserWarning):
    """No one-pass rule fits some parameters, so each sample takes a backward pass of its own."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not in `known`. It suggests the nearest one that is."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    message = f"Unknown {what} {name!r}."
    for nearest in difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5):
        message += f" Did you mean {by_lower_case[nearest]!r}?"
    if len(by_lower_case) <= _MAX_NAMES_LISTED:
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return InputError(message)


def first_line(error: BaseException) -> str:
    """Return a library's error in a form that is short enough to quote in one of ours."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:300]


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether memory ran out. torch's CPU allocator has no exception class for that."""
    signs = ("out of memory", "can't allocate memory", "std::bad_alloc")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Attach advice to an out-of-memory error. The error keeps its type, which callers catch."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            error.__notes__ = [advice]  # The outermost block knows best, so it replaces others.
        raise


def explanation(error: BaseException) -> str:
    """Return the message with which a failed command or job ends."""
    if isinstance(error, InputError):
        return str(error)
    if is_out_of_memory(error):
        advice = getattr(error, "__notes__", ["Close other programs, or use a larger machine."])
        return f"out of memory ({first_line(error)}). {advice[-1]}"
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and free space."
    return first_line(error)
