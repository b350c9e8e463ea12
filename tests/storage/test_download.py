"""Downloads from a local server that behaves as badly as real ones do."""

import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.storage.download import download

CONTENT = random.Random(0).randbytes(1 << 20)
CHECKSUM = f"md5:{hashlib.md5(CONTENT).hexdigest()}"
LOGIN_PAGE = b"<!DOCTYPE html><title>Log in</title>"


class Handler(BaseHTTPRequestHandler):
    """Answer each request with the next action in the server's `script`.

    An action is an error status, the fraction of the file to stop at, or other bytes to serve.
    """

    def do_GET(self):
        server = self.server
        action = server.script.pop(0) if server.script else 1.0
        body = action if isinstance(action, bytes) else CONTENT
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        if not server.serves_ranges:
            start = 0
        if self.headers["User-Agent"].startswith("python-requests"):
            action = 403
        if start and start >= len(body):
            action = 416
        if isinstance(action, int):
            self.send_response(action)
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            self.end_headers()
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start : int(action * len(body)) if body is CONTENT else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def http(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.starts, server.pauses = [], [], []
        server.serves_ranges, server.retry_after = True, None
        monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=server.pauses.append))
        url = f"http://127.0.0.1:{server.server_port}/set.tar"
        server.get = lambda checksum=CHECKSUM: download(url, tmp_path / "set.tar", checksum)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("set.tar*")}


def test_it_resumes_after_each_break_for_as_long_as_the_file_grows(http, tmp_path):
    http.script = [action for sixteenth in range(1, 16) for action in (sixteenth / 16, 503)]
    http.get()
    assert files_in(tmp_path) == {"set.tar": CONTENT}
    assert len(http.starts) == 31
    assert http.starts[-1] > 0.9 * len(CONTENT)


@pytest.mark.parametrize("failure", [429, 0.875], ids=["refused", "broken"])
def test_what_has_come_is_kept_for_the_next_command(http, tmp_path, failure):
    http.script = [0.875, *[failure] * 6]
    with pytest.raises(InputError, match=r"again to continue from 91\dkB"):
        http.get()
    assert list(files_in(tmp_path)) == ["set.tar.partial"]
    http.get()
    assert files_in(tmp_path) == {"set.tar": CONTENT}
    assert http.starts[-1] > 0.85 * len(CONTENT)


@pytest.mark.parametrize(("retry_after", "pauses"), [("70", [70] * 3), (None, [2, 4])])
def test_it_pauses_as_the_server_asks_or_else_backs_off(http, caplog, retry_after, pauses):
    http.script, http.retry_after = [429, 503, 429], retry_after
    http.get()
    assert http.pauses == pauses
    assert f"in {pauses[-1]} s" in caplog.text


@pytest.mark.parametrize("serves_ranges", [True, False])
@pytest.mark.parametrize("page", [LOGIN_PAGE, LOGIN_PAGE * 50_000, b""], ids=len)
def test_a_login_page_leaves_the_partial_file_intact(http, tmp_path, page, serves_ranges):
    http.script, http.serves_ranges = [0.5, page], serves_ranges
    with pytest.raises(InputError, match="login page"):
        http.get()
    (partial,) = files_in(tmp_path).values()
    assert len(partial) > 0.48 * len(CONTENT)
    assert CONTENT.startswith(partial)
    http.get()
    assert files_in(tmp_path) == {"set.tar": CONTENT}


def test_a_break_after_the_last_byte_loses_nothing(http, tmp_path):
    (tmp_path / "set.tar.partial").write_bytes(CONTENT)
    http.get()
    assert files_in(tmp_path) == {"set.tar": CONTENT}
    assert min(http.starts) > 0.99 * len(CONTENT)


def test_a_file_that_is_there_needs_no_request_and_no_writing(http, tmp_path):
    (tmp_path / "set.tar").write_bytes(CONTENT)
    http.get()
    assert (http.starts, len(list(tmp_path.iterdir()))) == ([], 1)


@pytest.mark.parametrize(
    ("action", "checksum", "cause"),
    [(404, CHECKSUM, "404"), (1.0, "md5:0", "is damaged"), (LOGIN_PAGE, None, "is a web page")],
)
def test_a_refusal_or_a_wrong_file_is_named_and_not_kept(http, tmp_path, action, checksum, cause):
    http.script = [action]
    with pytest.raises(InputError, match=rf"{cause}.*put it at .*set\.tar"):
        http.get(checksum)
    assert (len(http.starts), files_in(tmp_path)) == (1, {})
