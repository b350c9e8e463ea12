"""Downloading a file, with resumption and a checksum.

urllib3 retries failed requests, and obeys `Retry-After`. It does not resume a response that breaks
off, so that part is here. The partial file only ever grows: a resumed request overlaps it, and a
response that disagrees with the stored bytes, such as a login page, is refused.
"""

import hashlib
import logging
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

import requests
from requests.adapters import HTTPAdapter
from tqdm import tqdm
from urllib3 import BaseHTTPResponse, Retry

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.storage.files import is_web_page
from cuplot_plugin.storage.locks import lock_file_for, wait_for_lock
from cuplot_plugin.version import __version__

# Zenodo has refused the default User-Agent of requests. Ranges count uncompressed bytes.
_HEADERS = {"User-Agent": f"cuplot_plugin/{__version__}", "Accept-Encoding": "identity"}
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TIMEOUT_SECONDS = 15
_BACKOFF_SECONDS = 1.0  # The pause between attempts doubles each time.
_MAX_ATTEMPTS = 6  # This many may fail in a row.
_CHUNK_BYTES = 1 << 14
_OVERLAP_BYTES = 1024
_logger = logging.getLogger(__name__)


def download(url: str, path: Path, checksum: str | None = None) -> None:
    """Download `url` to `path`, unless a file with that checksum ("md5:...") is already there."""
    if _is_complete(path, checksum):  # This needs no lock, so the folder may be read-only.
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with wait_for_lock(lock_file_for(path)):
        if not _is_complete(path, checksum):  # Another job may have fetched it meanwhile.
            _download_and_verify(url, path, checksum)


def _is_complete(path: Path, checksum: str | None) -> bool:
    if checksum is None or not path.exists():
        return path.exists()
    algorithm, _, digest = checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == digest


def _download_and_verify(url: str, path: Path, checksum: str | None) -> None:
    _logger.info("getting %s", url)
    partial = path.with_name(f"{path.name}.partial")
    partial.touch()
    by_hand = f"fetch the file in a browser and put it at {path}"
    try:
        _transfer(url, partial)
    except OSError as error:  # The errors of requests are OSErrors too.
        retry = "Run the command again"
        if size := partial.stat().st_size:
            retry += f" to continue from {tqdm.format_sizeof(size, 'B')}"
        else:
            partial.unlink()
        raise InputError(
            f"Could not download {url} ({first_line(error)}). {retry}, or {by_hand}."
        ) from error

    if is_web_page(partial):
        fault = "a web page, such as a login form or Google Drive's quota notice"
    elif not _is_complete(partial, checksum):
        fault = f"damaged (it is not {checksum})"
    else:
        partial.replace(path)
        return
    partial.unlink()
    raise InputError(f"What came from {url} is {fault}. Run the command again, or {by_hand}.")


def _transfer(url: str, partial: Path) -> None:
    """Complete the partial file, resuming after each break for as long as the file grows."""
    failures = 0
    while True:
        size = partial.stat().st_size
        with _session(is_resuming=size > 0) as session, partial.open("r+b") as file:
            start = max(0, size - _OVERLAP_BYTES)
            headers = {"Range": f"bytes={start}-"} if start else {}
            response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise _different_file(partial)
            response.raise_for_status()
            if response.status_code == HTTPStatus.PARTIAL_CONTENT:
                file.seek(start)  # Otherwise, the server sends the file from its beginning.
            try:
                _append(response, file, partial)
                return
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                failures = 0 if file.tell() > size else failures + 1
                if failures == _MAX_ATTEMPTS:
                    raise
                _logger.warning("the download broke off; resuming it")


def _append(response: requests.Response, file: BinaryIO, partial: Path) -> None:
    """Compare the response with the file from its position on, and append what is new."""
    length = int(response.headers.get("Content-Length", 0))
    total = file.tell() + length if length else None
    progress = tqdm(
        initial=file.tell(), total=total, unit="B", unit_scale=True, leave=False, disable=None
    )
    with response, progress:
        for chunk in response.iter_content(_CHUNK_BYTES):
            stored = file.read(len(chunk))
            if not chunk.startswith(stored):
                raise _different_file(partial)
            file.write(chunk[len(stored) :])
            progress.update(len(chunk))
    if file.read(1):
        raise _different_file(partial)


def _different_file(partial: Path) -> InputError:
    return InputError(
        f"The server sent something other than the rest of {partial}, perhaps a login page. "
        "That file is intact. Log in to the network and run the command again, or delete the "
        "file to start afresh."
    )


def _session(is_resuming: bool) -> requests.Session:
    retry = _LoggedRetry(
        total=_MAX_ATTEMPTS - 1,
        connect=None if is_resuming else 1,  # A machine without a network is told so promptly.
        backoff_factor=_BACKOFF_SECONDS,
        status_forcelist=_TRANSIENT_STATUSES,
        raise_on_status=False,
    )
    session = requests.Session()
    session.headers.update(_HEADERS)
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


class _LoggedRetry(Retry):
    """urllib3's retry policy, which announces its pauses, since a server may ask for long ones."""

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        requested = self.get_retry_after(response) if response else None
        seconds = requested or self.get_backoff_time()
        _logger.warning(f"the download failed; trying again in {seconds:.0f} s")
        super().sleep(response)
