"""A config's model and test stream, for the benchmarks that need real images."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor, nn
from yacs.config import CfgNode

from cuplot_plugin.config.build import build_method
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.experiment.device import set_up_device
from cuplot_plugin.experiment.prepare import prepare
from cuplot_plugin.serving.session import Session


def model_and_stream(cfg: CfgNode) -> tuple[nn.Module, Iterator[tuple[Tensor, Tensor]]]:
    """Return the unadapted model, and batches of images on its device with labels on the CPU."""
    run, device, size = prepare(cfg, to_run=False), set_up_device(cfg), cfg.TEST.BATCH_SIZE
    stream = (
        (images.to(device), labels)
        for segment in run.segments
        for images, labels in load(segment.samples, in_order(segment.batches(size)), run.frame, 0)
    )
    return run.method.model.to(device), stream


def serve(model: nn.Module, cfg: CfgNode, reference: object = None) -> Session:
    return Session(
        model, partial(build_method, cfg, name=cfg.MODEL.ADAPTATION, reference=reference)
    )
