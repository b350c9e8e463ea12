"""The example service, as a process of its own on loopback."""

import io
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import requests
import torch
from PIL import Image
from safetensors.torch import load

from tests.digits import CLEAN, TRUTH, as_files_hold, for_rgb
from tests.support import ROOT, wait_for, write_classes

parser = pytest.importorskip("prometheus_client.parser")
pytest.importorskip("fastapi")
LAUNCH = """
import sys
from unittest.mock import Mock
sys.modules["timm"] = Mock()  # It is slow to import, and the digits stand in for its model.
from examples.service import app
from tests.digits import for_rgb
from torchvision.transforms import ToTensor
app.load_model = lambda name: (for_rgb(), ToTensor())
app.main()
"""


def pixels_of(images):
    return (images[:, 0] * 255).round().byte().numpy()


class Client:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def status(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/status").json()

    def metrics(self):
        families = parser.text_string_to_metric_families(requests.get(f"{self.url}/metrics").text)
        return {(s.name, *s.labels.values()): s.value for one in families for s in one.samples}

    def post(self, content):
        return requests.post(f"{self.url}/classify", content)

    def classify(self, images):
        def classify_one(pixels):
            Image.fromarray(pixels).save(file := io.BytesIO(), "png")
            return self.post(file.getvalue()).json()["class"]

        with ThreadPoolExecutor(6) as threads:
            return torch.tensor(list(threads.map(classify_one, pixels_of(images))))


@contextmanager
def running(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = (
        f"digits --reference {folder}/usual --state {folder}/state --save-every 0.2 --port {port}"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", LAUNCH, *words.split()], cwd=ROOT, stdout=subprocess.DEVNULL
    )
    try:
        client = Client(port)
        wait_for(lambda: process.poll() is not None or client.status())
        yield client
    finally:
        process.kill()  # This is SIGKILL.
        process.wait()


def test_it_sees_a_drift_corrects_it_survives_a_kill_and_recovers(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_classes(tmp_path / "usual", pixels_of(CLEAN[512:]), TRUTH[512:].tolist())
    source, dark, state = for_rgb(), CLEAN * 0.15, tmp_path / "state"
    with running(tmp_path) as client:
        assert client.classify(CLEAN[:64]).equal(source(as_files_hold(CLEAN[:64])).argmax(1))
        assert client.metrics()["cuplot_drifted",] == 0
        assert client.post(b"no image").status_code == 400
        client.classify(dark[64:192])
        before, metrics = client.status(), client.metrics()
        assert (metrics["cuplot_drifted",], metrics["cuplot_change", "darker"]) == (1, 1)
        assert metrics["cuplot_adapted_accuracy",] > metrics["cuplot_source_accuracy",] + 0.1
        wait_for(lambda: load(state.read_bytes())["_status_tracker.counts"][0] == 192)
    assert state.stat().st_mode & 0o777 == 0o600
    with running(tmp_path) as client:
        assert client.status() == before
        assert client.metrics()["cuplot_images_total",] == 192
        served, unadapted = client.classify(dark[192:224]), source(dark[192:224]).argmax(1)
        assert (served != TRUTH[192:224]).sum() < (unadapted != TRUTH[192:224]).sum() / 2
        clean = CLEAN[224:320]
        assert client.classify(clean).equal(source(as_files_hold(clean)).argmax(1))
        assert client.status()["drifted"] is False
