"""An export's error beside the served model's, on further images of the same shift.

The first argument lists configs, with commas. The rest are overrides, which name a model, its
weights and DATA_DIR. The method adapts to the first third of the stream, and is then exported.
"""

import sys

import torch

from benchmarks._measure import print_table
from benchmarks._streams import model_and_stream, serve
from cuplot_plugin.config.load import load_config


def main() -> None:
    print_table("Error, %", map(_compare, sys.argv[1].split(",")))


def _compare(config: str) -> dict[str, object]:
    cfg = load_config(config, ["CORRUPTION.TYPE", "gaussian_noise", *sys.argv[2:]])
    model, stream = model_and_stream(cfg)
    tta, (batches, labels) = serve(model, cfg), zip(*stream, strict=True)
    third = len(batches) // 3
    for images in batches[:third]:
        tta(images)
    exported = tta.export()
    logits = {"Served, and still adapting": [tta(images) for images in batches[third:]]}
    with torch.no_grad():
        logits["Exported, one at a time"] = [exported(x[None]) for x in torch.cat(batches[third:])]
    row: dict[str, object] = {"Config": config}
    for column, parts in logits.items():
        is_wrong = torch.cat(parts).argmax(1).cpu() != torch.cat(labels[third:])
        row[column] = f"{100 * is_wrong.float().mean():.2f}"
    return row


if __name__ == "__main__":
    main()
