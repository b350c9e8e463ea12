"""The config node CUPLOT. The stages and their order have a node of their own, CURRICULUM."""

from cuplot_plugin import Options, option
from cuplot_plugin.blocks.bank import bank_size_option
from cuplot_plugin.blocks.teacher import teacher_momentum_option


class CuplotOptions(Options):
    node = "CUPLOT"

    # What learns (Eq. 3).
    lr_scale: float = option(
        0.1,
        "The learning rate outside normalisation layers, as a multiple of OPTIM.LR.",
        least=0,
        search=[0.01, 0.03, 0.1, 0.3],
    )
    adapt_head: bool = option(
        False, "Whether the classifier layer learns too.", only_if=lambda o: o.lr_scale
    )

    # The pseudo-labels (Eq. 8 to 10).
    bank_size: int = bank_size_option()
    temperature: float = option(
        0.1, "The temperature τ of the prototypes' scores (Eq. 8).", above=0
    )
    head_weight: float = option(
        0.75,
        "The head's part in a pseudo-label; the rest is the prototypes'.",
        least=0,
        most=1,
        search=[0.5, 0.75, 0.9],
        only_if=lambda o: not o.as_printed,
    )
    as_printed: bool = option(
        False,
        "Whether to take the score's loss, the pseudo-label and the stage's loss as the paper "
        "prints them (Eq. 3, 4, 8 and 9). That makes a model worse, so it is for study.",
    )

    # The mean teacher (Appendix A.3).
    teacher: bool = option(True, "Whether a mean teacher helps to make the pseudo-labels.")
    momentum: float = teacher_momentum_option(only_if=lambda o: o.teacher)
    flip: bool = option(
        True,
        "Whether the teacher sees the mirror image. Turn it off for digits and text.",
        only_if=lambda o: o.teacher,
    )

    # What the recipe for corruptions adds to the paper's method.
    entropy: float = option(0.0, "The weight of the prediction's entropy in the loss.", least=0)
    diversity: float = option(
        0.0, "The weight of a term that spreads the predictions over the classes.", least=0
    )
    class_prior: bool = option(
        False,
        "Whether to estimate which classes the stream lacks, and discount them in the "
        "pseudo-labels, the diversity term and the predictions.",
    )
    pull: float = option(
        0.0,
        "The share of what it has learned that the model loses after each batch.",
        least=0,
        most=1,
    )
