"""Taking turns at writing in a folder, with no lock file left among its files."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_logger = logging.getLogger(__name__)


@contextmanager
def in_turn(lock_file: Path) -> Iterator[None]:
    """Wait for whoever holds it. The system frees a lock however its process ends."""
    while True:
        with lock_file.open("ab") as opened, ExitStack() as held:
            try:
                held.enter_context(FileLock(lock_file, timeout=0))
            except Timeout:
                _logger.warning(f"waiting for another process that writes in {lock_file.parent}")
                held.enter_context(FileLock(lock_file))
            if os.fstat(opened.fileno()).st_nlink:  # or its holder removed it, and it binds no one
                try:
                    yield
                finally:
                    with suppress(OSError):  # Windows removes no open file
                        lock_file.unlink()
                return
