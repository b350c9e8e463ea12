"""Measuring time and peak tensor memory, and printing the results."""

import argparse
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate

import torch

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would print inside our tables.

Work = Callable[[], object]


class Timing:
    """The median of repeated times, which prints in milliseconds with their range."""

    def __init__(self, seconds: list[float]) -> None:
        self.median, self._min, self._max = statistics.median(seconds), min(seconds), max(seconds)

    def __str__(self) -> str:
        return f"{self.median * 1e3:.0f} ({self._min * 1e3:.0f}–{self._max * 1e3:.0f})"


def parse_arguments(
    description: str | None, models: list[str], flags: dict[str, str] | None = None
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("models", nargs="*", default=models, help="names, or file.py:factory")
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", type=torch.device, default=default)
    parser.add_argument("--repeats", type=int, default=5)
    for flag, meaning in (flags or {}).items():
        parser.add_argument(flag, action="store_true", help=meaning)
    arguments = parser.parse_args()
    on_card = arguments.device.type == "cuda"
    machine = torch.cuda.get_device_name() if on_card else f"{platform.machine()} CPU"
    print(f"{machine}, {torch.get_num_threads()} threads, torch {torch.__version__}, fp32.")
    print(f"Times are in ms: the median (least–most) of {arguments.repeats} interleaved runs.")
    return arguments


def interleaved(works: dict[str, Work], device: torch.device, repeats: int) -> dict[str, Timing]:
    """Time the functions in turns, so that a drift in the machine's speed affects them all alike.

    The first round is a warm-up. A function that runs out of GPU memory is left out.
    """
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(1 + repeats):
        for name in list(seconds):
            try:
                seconds[name].append(seconds_of(works[name], device))
            except torch.cuda.OutOfMemoryError:
                del seconds[name]
    return {name: Timing(values[1:]) for name, values in seconds.items()}


def peak_megabytes(work: Work, device: torch.device) -> float:
    """Return the most tensor memory that `work` holds at once, beyond what was there before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        try:
            work()
        except torch.cuda.OutOfMemoryError:
            return float("nan")
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        work()
    assert profile is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return float(max(accumulate(event.nbytes() for event in events))) / 1e6


def print_table(title: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Print a Markdown table whose header is the rows' keys. Each row appears when it is ready."""
    print(f"\n{title}\n")
    for number, row in enumerate(rows):
        if number == 0:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


def seconds_of(work: Work, device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start
