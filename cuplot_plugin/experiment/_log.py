"""A run's log, in the host benchmark's format: on standard output, and in the run's folder."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tqdm import tqdm

_FORMAT = logging.Formatter(
    "[%(asctime)s] [%(filename)s: %(lineno)4d]: %(message)s", "%y/%m/%d %H:%M:%S"
)


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stdout)
        sys.stdout.flush()


@contextmanager
def logging_to(path: Path | None) -> Iterator[None]:
    """Send the package's log to a file, or without a path to standard output."""
    handler = _AboveProgressBar() if path is None else logging.FileHandler(path, "w", "utf-8")
    handler.setFormatter(_FORMAT)
    logger = logging.getLogger("cuplot_plugin")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with closing(handler):
            yield
    finally:
        logger.removeHandler(handler)
