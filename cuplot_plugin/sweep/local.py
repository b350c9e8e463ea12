"""Running jobs on this machine: a process for each, and one at a time on a GPU."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import torch

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.experiment.device import choose_device
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.sweep.jobs import CONFIG, FAILURE, OUTPUT

_POLL_SECONDS = 0.2


def check_devices(names: Iterable[str]) -> bool:
    """Refuse a DEVICE that cannot be had. Returns whether any job will use CUDA."""
    if "cuda" not in [choose_device(name).type for name in sorted(set(names))]:
        return False
    # In a process of its own, so that this one holds no memory on a card.
    command = [sys.executable, "-m", choose_device.__module__]
    probe = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if probe.returncode == 2:
        raise InputError(probe.stdout.strip())
    return True


def run_locally(
    folders: Sequence[Path], at_once: int, ended: Callable[[Path], None], command: str
) -> None:
    """`cuplot <command>` on each folder's config. `at_once` may be 0, for one on each GPU."""
    waiting, free = list(folders), _slots(at_once)
    running: dict[subprocess.Popen[bytes], tuple[Path, dict[str, str]]] = {}
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        while waiting or running:
            while waiting and free:
                folder, slot = waiting.pop(0), free.pop(0)
                running[_start(command, folder, slot)] = folder, slot
            time.sleep(_POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                folder, slot = running.pop(process)
                if process.returncode:
                    with suppress(OSError):  # a full disk may be the very reason
                        write_text(folder / FAILURE, _reason(folder, process.returncode))
                free.append(slot)
                ended(folder)
    finally:
        signal.signal(signal.SIGTERM, before)
        for process in running:  # each saves its state, and then ends
            process.terminate()
        for process in running:
            process.wait()


def _slots(at_once: int) -> list[dict[str, str]]:
    """What each concurrent job adds to its environment."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    gpus = [{"CUDA_VISIBLE_DEVICES": name.strip()} for name in visible.split(",")[:count]] or [{}]
    at_once = at_once or len(gpus)
    share = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // at_once))}
    threads = {} if at_once == 1 or "OMP_NUM_THREADS" in os.environ else share
    return [gpus[slot % len(gpus)] | threads for slot in range(at_once)]


def _start(command: str, folder: Path, slot: dict[str, str]) -> "subprocess.Popen[bytes]":
    words = [sys.executable, "-m", "cuplot_plugin", command, f"--cfg={folder / CONFIG}"]
    with (folder / OUTPUT).open("wb") as output:
        return subprocess.Popen(words, env=os.environ | slot, stdout=output, stderr=output)


def _reason(folder: Path, status: int) -> str:
    if status < 0 or status > 128:
        return f"stopped by signal {abs(status) % 128}; if nobody sent it, check the free memory"
    output = (folder / OUTPUT).read_text("utf-8", "replace").strip()
    _, found, message = output.rpartition("\nerror: ")
    if status == 2 and (found or output.startswith("error: ")):
        return message.removeprefix("error: ")
    return f"{output.rpartition(chr(10))[2]} (see {folder / OUTPUT})"
