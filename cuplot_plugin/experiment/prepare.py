"""Loading and checking everything that a run needs. Cheap checks come before downloads."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.registry import DATA_SETS
from cuplot_plugin.blocks.teacher import make_teacher
from cuplot_plugin.config.build import build_method, check_method, reference_size, wants_source
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.core.registry import method_class
from cuplot_plugin.data.loader import Transform
from cuplot_plugin.data.samples import Samples
from cuplot_plugin.data.sets.image_set import ImageSet
from cuplot_plugin.data.source import SourceLoader
from cuplot_plugin.data.stream import Segment, Stream, streamed
from cuplot_plugin.experiment import checks, class_checks, inputs
from cuplot_plugin.experiment.code import code_record
from cuplot_plugin.experiment.device import set_up_device
from cuplot_plugin.experiment.passes import PassCounter
from cuplot_plugin.models.checkpoint import weights_sha256
from cuplot_plugin.models.load import ModelRequest, load_model
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.models.user_file import code_sha256
from cuplot_plugin.serving.check_model import check_model
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.storage.tensor_files import read_note

_HASHED_SOURCE_IMAGES = 2000  # They are evenly spaced, since ImageNet has over a million.


@dataclass(frozen=True)
class Experiment:
    cfg: CfgNode
    method: Adapter  # It has not seen `source` yet.
    source_model: nn.Module | None  # This copy never adapts. TEST.KEEP_SAMPLES needs it.
    device: torch.device
    data: ImageSet
    side: int  # This is the size of the images that the method gets.
    frame: Transform
    segments: list[Segment]
    source: SourceLoader | None
    reference: Reference | None
    fingerprint: dict[str, Any]  # These are the record's `data`, `model`, `source` and `code`.
    passes: PassCounter  # It counts those of the model, and of the method's copies of it.


def prepare(cfg: CfgNode, to_run: bool = True) -> Experiment:
    """Load and check a run's inputs. Without `to_run`, no GPU is used and the method is source."""
    check_method(cfg)
    checks.check_writable(user_path(cfg.SAVE_DIR), "SAVE_DIR")
    data = inputs.data_set(cfg)
    stream = _stream(cfg, data)
    if cfg.TEST.SPLIT == "test":
        data.check()
    if cfg.MODEL.USE_CLIP and not data.graded and data.must_download:
        data.fetch()  # Its folders name CLIP's classes.

    torch.manual_seed(cfg.RNG_SEED)  # The model may draw random numbers.
    device = set_up_device(cfg) if to_run else torch.device("cpu")
    request = inputs.model_request(cfg, data.mask[1] if data.mask else data.classes, data)
    with class_checks.explaining_class_count(data):
        model = load_model(request)
        side = inputs.image_side(data, model)
        model_record = _model_record(request, model, side)
        trial = checks.trial_batch(side).to(device)
        checks.check_classifies(model.to(device), trial, request.classes)
    if data.mask:
        model.keep_only(data.mask[0])
    class_checks.check_class_order(data, request, model)
    source_model = None
    if cfg.TEST.KEEP_SAMPLES:
        find_head(model, trial)  # A model without features is refused now, and not after the run.
        source_model = make_teacher(model)
    reference_samples = reference = None
    if count := reference_size(cfg, cfg.MODEL.ADAPTATION):
        reference_samples = inputs.method_reference(cfg, data, count)
        if to_run:
            source_frame = partial(data.frame_source, side=side)
            reference = inputs.measure_reference(cfg, model, reference_samples, source_frame)
    passes = PassCounter()
    if to_run:
        passes.attach(model, trial)
        method = build_method(cfg, model, cfg.MODEL.ADAPTATION, reference=reference)
    else:
        method = method_class("source")(model)
    checks.check_adapts(method, trial)
    check_model(method, method.finite_batch(trial))

    if cfg.TEST.SPLIT == "test":
        _refuse_seen_domains(cfg, data, model_record["trained_on"])
        if to_run and data.must_download:
            limit = cfg.CORRUPTION.NUM_EX if cfg.CORRUPTION.NUM_EX > 0 else cfg.TEST.BATCH_SIZE
            checks.dry_run(method, min(cfg.TEST.BATCH_SIZE, limit), side, device)
        data.fetch()
        segments = stream.segments(
            data.domains, partial(inputs.stream_samples, data), data.ungraded
        )
        data_record = data.provenance(streamed(segments))
    else:
        _, validation = inputs.source_splits(cfg, data)
        segments = stream.segments(list(validation), lambda name, _: validation[name])
        data_record = ImageSet.provenance(data, streamed(segments))
    class_checks.check_class_names(model, data.class_names)
    source = None
    if wants_source(cfg, cfg.MODEL.ADAPTATION):
        source = replace(inputs.method_source(cfg, data, side), pinned=device.type == "cuda")
    fingerprint = {
        "data": data_record,
        "model": model_record,
        "source": _source_record(reference_samples if source is None else source.samples),
        "code": code_record(cfg),
    }
    frame = inputs.stream_frame(cfg, data, model, side)
    return Experiment(
        cfg,
        method,
        source_model,
        device,
        data,
        side,
        frame,
        segments,
        source,
        reference,
        fingerprint,
        passes,
    )


def _stream(cfg: CfgNode, data: ImageSet) -> Stream:
    graded = data.graded and cfg.TEST.SPLIT == "test"
    return Stream(
        cfg.SETTING,
        (data.severities or cfg.CORRUPTION.SEVERITY) if graded else (0,),
        graded and (bool(data.severities) or cfg.CORRUPTION.MIX_SEVERITIES),
        cfg.CORRUPTION.NUM_EX,
        cfg.RNG_SEED,
        cfg.TEST.DELTA_DIRICHLET,
        cfg.CORRUPTION.CLASSES,
        cfg.CORRUPTION.JUNK,
        cfg.CORRUPTION.REPEATS,
        cfg.CORRUPTION.IMBALANCE,
    )


def _model_record(request: ModelRequest, model: Preprocessed, side: int) -> dict[str, Any]:
    note = read_note(request.checkpoint) if request.checkpoint else {}
    trained_on = {key: note[key] for key in ("dataset", "source_domains") if key in note}
    return {
        "sha256": weights_sha256(model.network),
        "code_sha256": code_sha256(request.arch),
        "input_size": model.side or side,
        "mean": model.mean.flatten().tolist(),
        "std": model.std.flatten().tolist(),
        "trained_on": trained_on or None,
    }


def _source_record(samples: Samples | None) -> dict[str, Any] | None:
    if samples is None:
        return None
    spaced = np.arange(0, len(samples), max(1, len(samples) // _HASHED_SOURCE_IMAGES))
    return {"samples": len(samples), "sha256": samples.digest(spaced)}


def _refuse_seen_domains(cfg: CfgNode, data: ImageSet, trained_on: dict[str, Any] | None) -> None:
    """Refuse a model that was trained on a streamed domain of a published data set."""
    dataset = DATA_SETS.name_of(cfg.CORRUPTION.DATASET)
    if not trained_on or trained_on["dataset"] != dataset or dataset == "folder":
        return
    if seen := set(trained_on["source_domains"]) & set(data.domains):
        raise InputError(
            f"{cfg.MODEL.CKPT_PATH} was trained on {', '.join(sorted(seen))}, which is in the "
            "stream. Use the checkpoint that was trained for this CORRUPTION.TYPE, or for the "
            "held-out source images TEST.SPLIT validation."
        )
