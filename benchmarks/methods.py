"""Time and memory for a batch, by method: the paper's Table 5.

All methods get channels-last fp32 images, and predict after their update.
"""

from functools import partial
from typing import Any

import torch

from benchmarks._measure import Work, interleaved, parse_arguments, peak_megabytes, print_table
from benchmarks._models import case_of
from cuplot_plugin import adapt

_ONLINE = {"teacher": False, "parameters": "norm"}
_FAST = {"parameters": "head", "lr_scale": 0, "own_rows": True, "cumulative": False}
_RECIPE = {
    **{"restore": True, "assume_photos": True, "beta": 0.5, "parameters": "head"},
    **{"filter_lr": 0.15, "wide_filter": True, "filter_every_stage": True, "early_lr": 1e-3},
    **{"entropy": 1, "diversity": 1, "class_prior": True, "pull": 0.01},
}
# These are the shipped configs as keywords, so that this runs without yacs. A test compares them.
CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    "source": ("source", {}),
    "norm_test": ("norm_test", {}),
    "tent": ("tent", {}),
    "deyo_online": ("deyo", {}),
    "shot_im_online": ("shot_im", {}),
    "shot_im_curriculum_online": ("shot_im_curriculum", {"split_rate": True}),
    "cuplot_fast": ("cuplot", _ONLINE | _FAST),
    "cuplot_online": ("cuplot", _ONLINE),
    "cuplot": ("cuplot", _RECIPE),
}
_RANDOM = "cuplot_online, random order"
_RATIOS = [(name, "shot_im_online") for name in ("cuplot_fast", "cuplot_online", "cuplot")]
_RATIOS += [("cuplot_online", _RANDOM)]


def main() -> None:
    arguments = parse_arguments(__doc__, ["resnext29"])
    for name in arguments.models:
        works = _works(name, arguments.device)
        times = interleaved(works, arguments.device, arguments.repeats)
        peaks = {key: f"{peak_megabytes(works[key], arguments.device):.0f}" for key in times}
        rows = [{"Config": key, "Time": times[key], "Peak memory, MB": peaks[key]} for key in times]
        print_table(name.rpartition(":")[2], rows)
        print()
        for ours, other in _RATIOS:
            print(f"{ours} ÷ {other}: {times[ours].median / times[other].median:.2f}")


def _works(name: str, device: torch.device) -> dict[str, Work]:
    torch.manual_seed(0)
    case = case_of(name)
    images, works = case.images(device), dict[str, Work]()
    variants = CONFIGS | {_RANDOM: ("cuplot", {"teacher": False, "criterion": "random"})}
    for config, (method, options) in variants.items():
        if method == "norm_test" and "vit" in name:  # It has no BatchNorm.
            continue
        if method == "deyo":  # Random weights are never confident, so open its filters.
            options = options | {"margin": 1, "plpd": -1}
        tta = adapt(case.build().to(device), method, predict="after", channels_last=True, **options)
        works[config] = partial(tta, images)
    return works


if __name__ == "__main__":
    main()
