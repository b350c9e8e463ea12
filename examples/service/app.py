"""A classification service that adapts to its camera, reports drift, and survives a crash.

    python examples/service/app.py resnet18.a1_in1k --reference usual --state camera.safetensors
    curl --data-binary @photo.jpg localhost:8000/classify
    curl localhost:8000/metrics

Copy it, and put your own model in `load_model`. Run one process for each camera and state file.
It has no authentication, so keep it on loopback or behind a proxy that has.
"""

import argparse
import asyncio
import dataclasses
import io
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from PIL import Image, ImageCms, ImageOps
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from torchvision.datasets import ImageFolder

import cuplot_plugin

Transform = Callable[[Image.Image], torch.Tensor]
MAX_BYTES, MAX_PIXELS = 20_000_000, 50_000_000
GAUGES = {
    "drifted": "1 while the images differ from the reference.",
    "drift_score": "The alarm is raised when this passes 1.",
    "class_mix_changed": "1 while the predicted classes come in other proportions.",
    "changed_share": "The share of the latest predictions that adapting has changed.",
    "fallen_back": "1 while the source model answers, since adapting seems to do harm.",
    "source_accuracy": "The estimated accuracy without adapting.",
    "adapted_accuracy": "The estimated accuracy with adapting.",
}
logger = logging.getLogger("uvicorn.error")


def load_model(name: str) -> tuple[torch.nn.Module, Transform]:
    model = timm.create_model(name, pretrained=True)
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def decode(content: bytes) -> Image.Image:
    image: Image.Image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
    if image.width * image.height > MAX_PIXELS or max(image.size) > 20 * min(image.size):
        raise ValueError("it is too large, or too thin")
    if image.mode.startswith("I"):  # Converting would clip it to white.
        raise ValueError("it has more than 8 bits")
    image.load()
    with suppress(Exception):  # A mistyped EXIF tag raises after the rotation.
        ImageOps.exif_transpose(image, in_place=True)
    profile, image = io.BytesIO(image.info.get("icc_profile") or b""), image.convert("RGB")
    with suppress(ImageCms.PyCMSError):  # It has no usable colour profile.
        ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), inPlace=True)
    return image


def save_state(tta: Any, path: Path) -> None:
    """Replace the file in one step, so that a crash leaves either the old state or the new one."""
    scratch = path.with_name(f".{path.name}.partial")
    with open(scratch, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(safetensors.torch.save(tta.state_dict()))
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(path)


class StatusCollector(Collector):
    def __init__(self, tta: Any) -> None:
        self.tta = tta

    def collect(self) -> Iterator[Metric]:
        status = self.tta.status()
        yield CounterMetricFamily("cuplot_images", "Images, also before a restart.", status.seen)
        for name, meaning in GAUGES.items():
            if (value := getattr(status, name)) is not None:
                yield GaugeMetricFamily(f"cuplot_{name}", meaning, float(value))
        changes = GaugeMetricFamily("cuplot_change", "What has drifted.", labels=["kind"])
        for kind in status.changes:
            changes.add_metric([kind], 1)
        yield changes


def create_app(tta: Any, transform: Transform, state: Path, save_every: float) -> FastAPI:
    async def keep_saving(stopping: asyncio.Event) -> None:
        saved = tta.status().seen
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), save_every)
            try:
                if (seen := tta.status().seen) != saved:
                    await run_in_threadpool(save_state, tta, state)
                    saved = seen
            except OSError:  # A full disk must not stop the service. The next round tries again.
                logger.exception("The state could not be saved.")

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        saving = asyncio.create_task(keep_saving(stopping := asyncio.Event()))
        yield
        stopping.set()
        await saving

    app, registry = FastAPI(lifespan=lifespan), CollectorRegistry()
    registry.register(StatusCollector(tta))
    latency = Histogram("cuplot_request_seconds", "The time to classify.", registry=registry)

    @latency.time()
    def classify(content: bytes) -> dict[str, Any]:
        try:
            image = decode(content)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise HTTPException(400, f"Send an 8-bit JPEG or PNG as the body ({error}).") from error
        confidence, label = tta(transform(image)[None])[0].softmax(0).max(0)  # Calls take turns.
        return {
            "class": int(label),
            "confidence": float(confidence),
            "drifted": tta.status().drifted,
        }

    @app.post("/classify")
    async def post_image(request: Request) -> dict[str, Any]:
        content = bytearray()
        async for chunk in request.stream():
            content += chunk
            if len(content) > MAX_BYTES:
                raise HTTPException(413, f"Send at most {MAX_BYTES} bytes.")
        return await run_in_threadpool(classify, bytes(content))

    @app.get("/status")
    def get_status() -> dict[str, Any]:
        return dataclasses.asdict(tta.status())

    @app.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a classifier that adapts.")
    parser.add_argument("model", help="a name of timm's")
    parser.add_argument("--reference", required=True, help="usual images, as <class index>/<image>")
    parser.add_argument("--state", type=Path, required=True, help="the file to save to")
    parser.add_argument("--save-every", type=float, default=10, help="seconds")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()

    model, transform = load_model(arguments.model)
    usual = ImageFolder(
        arguments.reference, transform, loader=lambda p: decode(Path(p).read_bytes())
    )
    # ImageFolder would label by rank, with 10 before 2. A name that is no number gives no label.
    usual.target_transform = lambda rank: (
        int(name) if (name := usual.classes[rank]).isdecimal() else name
    )
    tta = cuplot_plugin.adapt(model, reference_images=usual)
    if arguments.state.exists():
        tta.load_state_dict(safetensors.torch.load(arguments.state.read_bytes()))
    app = create_app(tta, transform, arguments.state, arguments.save_every)
    uvicorn.run(app, host="127.0.0.1", port=arguments.port)


if __name__ == "__main__":
    main()
