"""An export's error beside the served model's, on further images of the same shift.

The first argument lists configs, with commas. The rest are overrides, which name a model, its
weights and DATA_DIR. The method adapts to the first third of the stream.
"""

import sys
from functools import partial

import torch

from benchmarks._measure import print_row
from cuplot_plugin.config.build import build_method
from cuplot_plugin.config.load import load_config
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.experiment.prepare import prepare
from cuplot_plugin.serving.session import Session


def main() -> None:
    print_row("Config", "Served, and still adapting", "Exported, one at a time", header=True)
    for config in sys.argv[1].split(","):
        cfg = load_config(config, ["CORRUPTION.TYPE", "gaussian_noise", *sys.argv[2:]])
        run = prepare(cfg, to_run=False)
        tta = Session(run.method.model, partial(build_method, cfg, name=cfg.MODEL.ADAPTATION))
        (segment,) = run.segments
        order = in_order(segment.batches(cfg.TEST.BATCH_SIZE))
        stream = [(x.to(run.device), y) for x, y in load(segment.samples, order, run.frame, 0)]
        first, rest = stream[: len(stream) // 3], stream[len(stream) // 3 :]
        for images, _ in first:
            tta(images)
        plain, labels = tta.export(), torch.cat([labels for _, labels in rest])
        served = [tta(images) for images, _ in rest]
        with torch.no_grad():
            exported = [plain(image) for images, _ in rest for image in images.split(1)]
        wrong = (torch.cat(logits).argmax(1).cpu() != labels for logits in (served, exported))
        print_row(config, *(f"{100 * each.float().mean():.2f}" for each in wrong))


if __name__ == "__main__":
    main()
