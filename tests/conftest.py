import json
import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cuplot_plugin.cli import main
from tests.support import ROOT, noise, write_arrays, write_classes

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before anything imports Triton


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the folder `server.root` on loopback, and lists what was asked for."""
    root, requests = tmp_path / "served", []
    root.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(root=root, url=f"http://127.0.0.1:{http.server_port}", asked=requests)
        http.shutdown()


MODEL = f"""
import sys, time, torch
sys.path.append({str(ROOT)!r})
from tests.support import tiny_net
from tests.gradients.oracle import Lambda
from torch import nn
def ten(): return tiny_net(10)
def seven(): return tiny_net(7)
def grey(): return tiny_net(10)[3:]
def no_backward(): return Lambda(lambda m, x: m.net(x).sigmoid().mul_(2), net=ten())
def lazy(): return ten().append(nn.LazyLinear(10))
def noisy(): return Lambda(lambda m, x: m.net(x + torch.rand_like(x)), net=ten())
def slow(): return Lambda(lambda m, x: time.sleep(0.02) or m.net(x), net=ten())
def nan_on_fog(): return Lambda(lambda m, x: m.net(x) / x[:, :1, 0, 0], net=ten())
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Puts us in a folder with data and models, and gives the arguments to run a config there."""
    monkeypatch.chdir(tmp_path)
    write_arrays(tmp_path / "data" / "CIFAR-10-C")
    write_classes(tmp_path / "source", noise(30), np.arange(30) % 10)
    (tmp_path / "net.py").write_text(MODEL)
    common = "MODEL.ARCH net.py:ten CORRUPTION.TYPE fog,snow TEST.BATCH_SIZE 8 TEST.NUM_WORKERS 0"
    return lambda method, words="": [
        "--cfg",
        f"cfgs/cifar10_c/{method}.yaml",
        *common.split(),
        *words.split(),
    ]


@pytest.fixture
def run(command, tmp_path, capsys):
    def run(method, words=""):
        assert main(["run", *command(method, words)]) == 0, capsys.readouterr().err
        log = capsys.readouterr().out
        path = tmp_path / re.search(r"results: (.*)", log)[1]
        return json.loads(path.read_text()), path.parent, log

    return run
