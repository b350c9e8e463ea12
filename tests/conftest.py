"""Imports stay inside the fixtures, since `benchmarks.cuda` runs with few packages installed."""

import gc
import json
import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before anything imports Triton


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The hook is one piece of code, so `make test` runs its contract on three methods only."""
    for item in items:
        hooked = re.search(r"\[.*?(\w+)_curriculum\b", item.name)
        if hooked and hooked[1] not in ("shot_im", "deyo", "rmt"):
            item.add_marker(pytest.mark.exhaustive)


def pytest_collection_finish():
    gc.freeze()  # The imported modules stay, so no collection needs to search them.


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    """Serves the folder `server.root` on loopback, and lists what was asked for."""
    root, requests = tmp_path_factory.mktemp("served"), []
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
import glob, os, sys, time, torch
sys.path.insert(0, {str(Path(__file__).parents[1])!r})  # robustbench has a `tests` too
from tests.support import tiny_net
from tests.gradients.oracle import Lambda
from torch import nn
def ten(): return tiny_net(10)
def frozen(): return ten().requires_grad_(False)
def seven(): return tiny_net(7)
def grey(): return tiny_net(10)[3:]
def no_backward(): return Lambda(lambda m, x: m.net(x).sigmoid().mul_(2), net=ten())
def lazy(): return ten().append(nn.LazyLinear(10))
def noisy(): return Lambda(lambda m, x: m.net(x + torch.rand_like(x)), net=ten())
def held(): return glob.glob(os.environ.get("HOLD_WHEN", "")) and not os.path.exists("go")
def hold(): time.sleep(0.5 * bool(held()))
def gated(): return Lambda(lambda m, x: hold() or m.net(x), net=ten())  # slow once that file exists
def nan_on_fog(): return Lambda(lambda m, x: m.net(x) / x[:, :1, 0, 0], net=ten())
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Puts us in a folder with data and models, and gives the arguments to run a config there."""
    from tests.support import noise, write_arrays, write_classes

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
    from cuplot_plugin.cli import main

    def run(method, words=""):
        assert main(["run", *command(method, words)]) == 0, capsys.readouterr().err
        log = capsys.readouterr().out
        path = tmp_path / re.findall(r"results: (.*)", log)[-1]
        return json.loads(path.read_text()), path.parent, log

    return run


@pytest.fixture
def _jobs_in_this_process(monkeypatch):
    """A process for each would take seconds to import torch."""
    from cuplot_plugin.cli import main

    def run_here(folders, at_once, ended, command):
        for folder in folders:
            assert main([command, f"--cfg={folder / 'config.yaml'}"]) == 0
            ended(folder)

    monkeypatch.setattr("cuplot_plugin.sweep.launch.run_locally", run_here)
