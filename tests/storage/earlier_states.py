"""The cases of `methods-1.npz`, which an earlier commit than release 0.1.0 wrote in float64 runs.

The array `method/mode` starts with the stream's logits, flattened. The values after them describe
private keys, and are not compared. The arrays `method/mode/key` are a state.
"""

from cuplot_plugin import adapt
from tests.support import QUICK, batches, source_batches, tiny_net

PLAIN = "source norm_test t3a cuplot"
HOOKABLE = "tent pl shot_im tsd program deyo eata sar roid cotta rmt tast tast_bn"
NAMES = PLAIN.split() + [name + end for name in HOOKABLE.split() for end in ("", "_curriculum")]
MODES = {
    "plain": {},
    "after": {"predict": "after", "channels_last": True},
    "flip": {"flip_average": True, "episodic": True},
    "window": {"window_length": 4},
    "robust": {"robust": True, "gather": 20, "most_imbalance": 0.3},
    "steps": {"steps": 2, "reset_after_num_updates": 4, "optim_method": "SGD"},
    "recipe": {"filter_lr": 0.1, "early_lr": 1e-3, "early": 1, "beta": 0},
}
# Of CUPLOT's cases, only the one without a teacher has the same results today.
CUPLOTS = {"alone": {"teacher": False, "adapt_head": True, "cumulative": False}}
CASES = [
    (name, mode)
    for name in NAMES
    for mode in (CUPLOTS if name == "cuplot" else MODES)
    if name not in PLAIN.split()[:3] or mode not in ("steps", "recipe")
]
# The cases whose whole state is kept, from before their last batch.
WITH_STATE = [(name, "plain") for name in ("t3a", "eata", "sar", "roid", "rmt", "tast", "tast_bn")]
WITH_STATE += [("cuplot", "recipe"), ("tent", "window"), ("tent", "robust")]


def build(name, mode):
    plain = name.removesuffix("_curriculum")
    options = QUICK.get(plain, {}) | (MODES | CUPLOTS)[mode]
    if plain in ("cuplot", "t3a", "tsd", "program", "tast", "tast_bn"):
        options["bank_size"] = 2
    if plain in ("eata", "rmt"):
        options["source"] = [(images.double(), labels) for images, labels in source_batches(2)]
    options |= {
        "rmt": {"num_samples_warm_up": 24, "projection_dim": 4},
        "pl": {"threshold": 0.5},
        "deyo": {"margin": 0.9, "plpd": -1},
    }.get(plain, {})
    return adapt(tiny_net().double(), name, **options)


def stream(mode):
    return (batches(9, size=1) if mode == "window" else batches(3)).double()
