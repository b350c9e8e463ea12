"""A data set of your own: scikit-learn's digits (Alpaydin and Kaynak, 1998), worn in three ways."""

from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import cuplot_plugin

WEAR = {
    "faded": lambda images, amount: 0.5 + (1 - amount) * (images - 0.5),
    "smudged": lambda images, amount: (
        (1 - amount / 2) * images + amount / 2 * np.roll(images, 1, 2)
    ),
    "dim": lambda images, amount: (1 - amount) * images,
}


class WornDigits(cuplot_plugin.ImageSet):
    classes, side = 10, 16
    domains = ("faded", "smudged")
    held_out = ("dim",)  # `cuplot tune` uses these domains.

    class Options(cuplot_plugin.Options):  # These are config keys under WORN_DIGITS.
        amount: float = cuplot_plugin.option(0.7, "How worn they are.", least=0, most=1)

    def samples(self, domain: str, severity: int) -> list[Any]:
        digits = load_digits()
        worn = WEAR[domain](digits.images[1000:] / 16, self.options.amount)
        return list(zip(worn, digits.target[1000:], strict=True))

    def own_source(self) -> dict[str, list[Any]]:  # `cuplot train`, RMT and EATA use this.
        digits = load_digits()
        return {"clean": list(zip(digits.images[:1000] / 16, digits.target, strict=False))}
