"""Everything that a run needs, loaded and checked. Cheap checks come before downloads."""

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
from cuplot_plugin.config.build import build_method, check_method, wants_source
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.data.loader import Transform
from cuplot_plugin.data.sets.image_set import ImageSet
from cuplot_plugin.data.source import SourceLoader
from cuplot_plugin.data.stream import Segment, Stream, streamed
from cuplot_plugin.experiment import checks, inputs
from cuplot_plugin.experiment.class_checks import blaming_the_folders, check_class_order
from cuplot_plugin.experiment.code import code_record
from cuplot_plugin.experiment.device import set_up_device
from cuplot_plugin.models.checkpoint import weights_sha256
from cuplot_plugin.models.load import ModelRequest, load_model
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.models.user_file import code_sha256
from cuplot_plugin.serving.check_model import check_model
from cuplot_plugin.storage.tensor_files import read_note

_HASHED_SOURCE_IMAGES = 2000  # evenly spaced: ImageNet has over a million


@dataclass(frozen=True)
class Prepared:
    method: Adapter  # without source data, which `with_source` adds
    unadapted: nn.Module | None  # a copy of the model, for TEST.KEEP_SAMPLES
    device: torch.device
    data: ImageSet
    side: int  # of the images that the method gets
    frame: Transform
    segments: list[Segment]
    source: SourceLoader | None
    fingerprint: dict[str, Any]  # the record's `data`, `model`, `source` and `code`


def prepare(cfg: CfgNode, to_run: bool = True) -> Prepared:
    """Without `to_run`, only the fingerprint is wanted: the method is not tried, nor a GPU used."""
    check_method(cfg)
    checks.check_writable(user_path(cfg.SAVE_DIR), "SAVE_DIR")
    data = inputs.data_set(cfg)
    stream = _stream(cfg, data)
    if cfg.TEST.SPLIT == "test":
        data.check()

    torch.manual_seed(cfg.RNG_SEED)  # for a model that draws random numbers itself
    device = set_up_device(cfg) if to_run else torch.device("cpu")
    request = inputs.model_request(cfg, data.mask[1] if data.mask else data.classes)
    with blaming_the_folders(data):
        model = load_model(request)
        side = inputs.image_side(data, model)
        model_record = _model_record(request, model, side)
        trial = checks.trial_batch(side).to(device)
        checks.check_classifies(model.to(device), trial, request.classes)
    if data.mask:
        model.keep_only(data.mask[0])
    check_class_order(data, request, model)
    unadapted = make_teacher(model) if cfg.TEST.KEEP_SAMPLES and find_head(model, trial) else None
    method = build_method(cfg, model, cfg.MODEL.ADAPTATION if to_run else "source")
    checks.check_adapts(method, trial)
    check_model(method, method.finite_batch(trial))

    if cfg.TEST.SPLIT == "test":
        _refuse_seen_domains(cfg, data, model_record["trained_on"])
        if to_run and data.must_download:
            limit = cfg.CORRUPTION.NUM_EX if cfg.CORRUPTION.NUM_EX > 0 else cfg.TEST.BATCH_SIZE
            checks.rehearse(method, min(cfg.TEST.BATCH_SIZE, limit), side, device)
        data.fetch()
        segments = stream.segments(
            data.domains, partial(inputs.stream_samples, data), data.ungraded
        )
        data_record = data.provenance(streamed(segments))
    else:
        held = inputs.source_splits(cfg, data)[1]
        segments = stream.segments(list(held), lambda name, _: held[name])
        data_record = ImageSet.provenance(data, streamed(segments))
    checks.check_class_names(model, data.class_names)
    wanted = wants_source(cfg, cfg.MODEL.ADAPTATION)
    source = inputs.method_source(cfg, data, side) if wanted else None
    if source is not None:
        source = replace(source, pinned=device.type == "cuda")
    fingerprint = {
        "data": data_record,
        "model": model_record,
        "source": _source_record(source),
        "code": code_record(cfg),
    }
    frame = inputs.stream_frame(cfg, data, model, side)
    return Prepared(method, unadapted, device, data, side, frame, segments, source, fingerprint)


def with_source(cfg: CfgNode, run: Prepared) -> Adapter:
    """The method to run. It may take long to learn from source data, so this comes last."""
    if run.source is None:
        return run.method
    return build_method(cfg, run.method.model, cfg.MODEL.ADAPTATION, run.source)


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


def _source_record(source: SourceLoader | None) -> dict[str, Any] | None:
    if source is None:
        return None
    count = len(source.samples)
    spaced = np.arange(0, count, max(1, count // _HASHED_SOURCE_IMAGES))
    return {"samples": count, "sha256": source.samples.digest(spaced)}


def _refuse_seen_domains(cfg: CfgNode, data: ImageSet, trained_on: dict[str, Any] | None) -> None:
    # A folder's names say nothing of what is in it, so only a published set can be held to this.
    same_set = (
        trained_on
        and trained_on["dataset"] == DATA_SETS.name_of(cfg.CORRUPTION.DATASET) != "folder"
    )
    if trained_on and same_set and (seen := set(trained_on["source_domains"]) & set(data.domains)):
        raise InputError(
            f"{cfg.MODEL.CKPT_PATH} was trained on {', '.join(sorted(seen))}, which is in the "
            "stream. Use the checkpoint that was trained for this CORRUPTION.TYPE, or for the "
            "held-out source images TEST.SPLIT validation."
        )
