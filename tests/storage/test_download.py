"""Downloads from a server that behaves as badly as real ones do."""

import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.storage.download import download

CONTENT = random.Random(0).randbytes(1 << 20)
CHECKSUM = f"md5:{hashlib.md5(CONTENT).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    """Each request takes the next of the server's `script`: a status, or the share to send."""

    def do_GET(self):
        server = self.server
        act = server.script.pop(0) if server.script else 1.0
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        start *= server.serves_ranges
        if self.headers["User-Agent"].startswith("python-requests"):
            act = 403
        if isinstance(act, int) or start >= len(CONTENT):
            self.send_error(act if isinstance(act, int) else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.end_headers()
        self.wfile.write(CONTENT[start : int(act * len(CONTENT))])

    def log_message(self, *_):
        pass


@pytest.fixture
def http(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("cuplot_plugin.storage.download._FIRST_PAUSE_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.starts, server.serves_ranges = [], [], True
        url = f"http://127.0.0.1:{server.server_port}/set.tar"
        server.get = lambda checksum=CHECKSUM: download(url, tmp_path / "set.tar", checksum)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def is_all_there(folder):
    return [path.read_bytes() for path in folder.iterdir()] == [CONTENT]


def test_it_goes_on_from_each_break_for_as_long_as_it_gains(http, tmp_path):
    http.script = [act for sixteenth in range(1, 16) for act in (sixteenth / 16, 503)]
    http.get()
    assert is_all_there(tmp_path)
    assert http.starts[::2] == list(range(0, len(CONTENT), len(CONTENT) // 16))
    http.get()
    assert len(http.starts) == 31


def test_what_has_come_is_kept_for_the_next_command(http, tmp_path):
    http.script = [0.875, *[429] * 6]
    with pytest.raises(InputError, match="again to continue from 918kB"):
        http.get()
    assert not (tmp_path / "set.tar").exists()
    http.get()
    assert is_all_there(tmp_path)
    assert http.starts[-1] == 0.875 * len(CONTENT)


def test_a_server_without_ranges_gives_the_same_file(http, tmp_path):
    http.script, http.serves_ranges = [0.5], False
    http.get()
    assert is_all_there(tmp_path)


def test_a_break_after_the_last_byte_loses_nothing(http, tmp_path):
    (tmp_path / "set.tar.partial").write_bytes(CONTENT)
    http.get()
    assert is_all_there(tmp_path)
    assert http.starts == [len(CONTENT)]


def test_a_lasting_refusal_or_a_wrong_file_is_named_and_leaves_nothing(http, tmp_path):
    http.script = [404]
    with pytest.raises(InputError, match=r"404.*put it at .*set\.tar"):
        http.get()
    with pytest.raises(InputError, match="is damaged"):
        http.get("md5:0")
    assert (len(http.starts), list(tmp_path.iterdir())) == (2, [])
