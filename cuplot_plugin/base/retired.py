"""The options that an earlier release had, each with what to do now."""

from cuplot_plugin.base.errors import InputError

_NO_VIEW = "The teacher now sees the mirror image, and the student learns no augmented view."
_AS_PRINTED = "For the paper's equations as printed, set CUPLOT.AS_PRINTED true."

RETIRED_KEYS = {
    "CUPLOT.VIEW": _NO_VIEW,
    "CUPLOT.SHIFT": _NO_VIEW,
    "CUPLOT.BOTH_WAYS": "With CUPLOT.FLIP, a pseudo-label is always from an image and its mirror.",
    "CUPLOT.FRESH_NORMS": "The student's own output is now half of each pseudo-label.",
    "CUPLOT.WEIGH": "For sample weights like these, use the method roid.",
    "CUPLOT.SCALE_FREE": "The recipe in cifar100_c/cuplot.yaml suits transformers without it.",
    "CUPLOT.SIMILARITY": _AS_PRINTED,
    "CUPLOT.SCORE_LABEL": _AS_PRINTED,
    "CUPLOT.REDUCTION": _AS_PRINTED,
    "CUPLOT.SHARPEN": _AS_PRINTED,
}


def retired(key: str) -> InputError:
    return InputError(f"{key} was removed in 0.2.0, so leave it out. {RETIRED_KEYS[key]}")
