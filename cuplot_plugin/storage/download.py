"""Downloading a file: multiurl resumes the transfer, and tenacity retries it."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import multiurl
import requests
import tenacity
from filelock import FileLock
from multiurl.retry import RETRIABLE
from tqdm import tqdm

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.version import __version__

# Zenodo has refused the default User-Agent of requests. Ranges count the bytes as they are stored.
_HEADERS = {"User-Agent": f"cuplot_plugin/{__version__}", "Accept-Encoding": "identity"}
_TIMEOUT_SECONDS = 15
_FIRST_PAUSE_SECONDS = 1.0  # it doubles with each attempt in a row that gains nothing
_MOST_FRUITLESS = 6
_MOST_UNANSWERED = 2  # a machine without a network is told so promptly
_logger = logging.getLogger(__name__)


def download(
    url: str, path: Path, checksum: str | None = None, check: Callable[[Path], object] | None = None
) -> None:
    """Fetch `url` to `path`, unless a file with that checksum ("md5:...") is there already.

    What has come is kept for the next call. `check` raises InputError for a file that is no good.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    try:
        with FileLock(lock):  # jobs that start together wait for the first
            if not (path.exists() and _matches(path, checksum)):
                _fetch(url, path, checksum, check)
    finally:
        with suppress(OSError):
            lock.unlink()


def _fetch(
    url: str, path: Path, checksum: str | None, check: Callable[[Path], object] | None
) -> None:
    _logger.info("getting %s", url)
    transfer = _Transfer(url, partial := path.with_name(f"{path.name}.partial"))
    by_hand = f"fetch the file in a browser and put it at {path}."
    try:
        transfer.complete()
    except OSError as error:  # requests' errors are OSErrors too
        if not (size := transfer.size):
            partial.unlink(missing_ok=True)
        again = f"again to continue from {tqdm.format_sizeof(size, 'B')}" if size else "again"
        raise InputError(
            f"Could not download {url} ({first_line(error)}). Run the command {again}, or {by_hand}"
        ) from error
    try:
        if not _matches(partial, checksum):
            raise InputError(f"{partial} is damaged (it is not {checksum}). Run the command again.")
        if check:
            check(partial)
    except InputError as error:
        partial.unlink()
        cause = str(error).replace(str(partial), f"What came from {url}")
        raise InputError(f"{cause} Or {by_hand}") from error
    partial.replace(path)


def _matches(path: Path, checksum: str | None) -> bool:
    if checksum is None:
        return True
    algorithm, _, digest = checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == digest


class _Transfer:
    """It goes on for as long as its attempts gain something."""

    def __init__(self, url: str, partial: Path) -> None:
        self._url, self._partial = url, partial
        self._furthest, self._fruitless, self._answered = self.size, 0, False

    @property
    def size(self) -> int:
        return self._partial.stat().st_size if self._partial.exists() else 0

    def complete(self) -> None:
        tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            after=self._count,
            stop=lambda _: self._fruitless >= self._patience,
            wait=lambda _: _FIRST_PAUSE_SECONDS * 2 ** max(0, self._fruitless - 1),
            before_sleep=lambda _: _logger.warning("the download failed; trying again"),
            reraise=True,
        )(self._attempt)

    @property
    def _patience(self) -> int:
        return _MOST_FRUITLESS if self._answered else _MOST_UNANSWERED

    def _count(self, _: object) -> None:
        self._fruitless = 0 if self.size > self._furthest else self._fruitless + 1
        self._furthest = max(self._furthest, self.size)

    def _attempt(self) -> None:
        self._bar = tqdm(initial=self.size, unit="B", unit_scale=True, leave=False, disable=None)
        with requests.Session() as session, self._bar:
            session.hooks["response"].append(self._see)
            try:
                multiurl.download(
                    self._url,
                    str(self._partial),
                    session=session,
                    http_headers=_HEADERS,
                    timeout=_TIMEOUT_SECONDS,
                    chunk_size=1 << 14,
                    maximum_retries=1,  # its own retries do not cover a break in mid-transfer
                    resume_transfers=True,
                    # Instead of asking: Zenodo serves ranges without saying so, and a question
                    # that failed would make multiurl start afresh.
                    fake_headers={"accept-ranges": "bytes"},
                    progress_bar=lambda **_: self._bar,
                )
            except requests.HTTPError as error:
                if _status(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left
                    raise

    def _see(self, response: requests.Response, **_: Any) -> None:
        self._answered = True
        response.raise_for_status()
        if response.status_code == HTTPStatus.OK:  # the whole file, whatever range was asked for
            os.truncate(self._partial, 0)
            self._bar.reset()
        if not response.is_redirect and (left := response.headers.get("Content-Length")):
            self._bar.total = self.size + int(left)


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_passing(error: BaseException) -> bool:
    broken = requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError
    return isinstance(error, broken) or _status(error) in RETRIABLE
