"""Running jobs on this machine, with a process for each, and one at a time on each GPU."""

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
from cuplot_plugin.sweep import worker
from cuplot_plugin.sweep.jobs import FAILURE, OUTPUT

_POLL_SECONDS = 0.2


def uses_cuda(devices: Iterable[str]) -> bool:
    """Return whether any of these values of DEVICE means CUDA. Refuse one that is not available."""
    if "cuda" not in [choose_device(name).type for name in sorted(set(devices))]:
        return False
    # The GPU is tried in another process, so that this one holds none of its memory.
    command = [sys.executable, "-m", choose_device.__module__]
    probe = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if probe.returncode == 2:
        raise InputError(probe.stdout.strip())
    return True


def run_locally(
    folders: Sequence[Path], at_once: int, on_end: Callable[[Path], None], command: str
) -> None:
    """Run the job in each folder. If `at_once` is 0, there is one at a time on each GPU."""
    waiting, free_slots = list(folders), _slots(at_once)
    running: dict[subprocess.Popen[bytes], tuple[Path, dict[str, str]]] = {}
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        while waiting or running:
            while waiting and free_slots:
                folder, slot = waiting.pop(0), free_slots.pop(0)
                words = [sys.executable, "-m", worker.__name__, str(folder), command]
                with (folder / OUTPUT).open("wb") as log:
                    process = subprocess.Popen(words, env=os.environ | slot, stdout=log, stderr=log)
                running[process] = folder, slot
            time.sleep(_POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                folder, slot = running.pop(process)
                if process.returncode and not (folder / FAILURE).exists():
                    with suppress(OSError):  # A full disk may be the very reason.
                        write_text(folder / FAILURE, _describe_exit(folder, process.returncode))
                free_slots.append(slot)
                on_end(folder)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        for process in running:  # Each saves its state, and then ends.
            process.terminate()
        for process in running:
            process.wait()


def _slots(at_once: int) -> list[dict[str, str]]:
    """Return the environment variables that give each concurrent job its GPU and its threads."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    gpus = [{"CUDA_VISIBLE_DEVICES": name.strip()} for name in visible.split(",")[:count]] or [{}]
    at_once = at_once or len(gpus)
    threads = {}
    if at_once > 1 and "OMP_NUM_THREADS" not in os.environ:
        threads["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // at_once))
    return [gpus[slot % len(gpus)] | threads for slot in range(at_once)]


def _describe_exit(folder: Path, status: int) -> str:
    """Return why a job ended, if it could not leave a reason itself."""
    if status < 0 or status > 128:
        return f"stopped by signal {abs(status) % 128}; if nobody sent it, check the free memory"
    return f"ended with status {status} (see {folder / OUTPUT})"
