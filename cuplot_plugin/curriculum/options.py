"""The curriculum's options: the config node CURRICULUM."""

from cuplot_plugin.base.options import Options, option
from cuplot_plugin.curriculum.criteria import CRITERIA
from cuplot_plugin.curriculum.schedule import stage_sizes
from cuplot_plugin.gradients.backends.choice import BACKENDS
from cuplot_plugin.gradients.distance import REFERENCES


def _has_stages(options: "Curriculum") -> bool:
    return options.stages != 1


def _scores_gradients(options: "Curriculum") -> bool:
    return _has_stages(options) and options.criterion == "gradient"


class Curriculum(Options):
    node = "CURRICULUM"

    stages: int = option(
        0, "The number of stages K, at most the batch size n. 0: max(2, round(log₁₀ n)).", least=0
    )
    criterion: str = option(
        "gradient", "What orders the samples.", choices=CRITERIA, only_if=_has_stages
    )
    reverse: bool = option(False, "Whether the hardest samples come first.", only_if=_has_stages)
    reference: str = option(
        "mean",
        "How the batch's gradient G is made from the samples' g_i (Eq. 5).",
        choices=REFERENCES,
        only_if=_scores_gradients,
    )
    exact: bool = option(
        False,
        "Whether to take one backward pass per sample where samples interact.",
        only_if=_scores_gradients,
    )
    cumulative: bool = option(
        True, "A stage learns all samples admitted so far, or only its own.", only_if=_has_stages
    )
    own_rows: bool = option(
        False,
        "Rank the batch once, and let each stage forward only the samples that it learns. With "
        "batch statistics, those are then the stage's own. A method's extra views are unaffected.",
        only_if=_has_stages,
    )
    split_rate: bool = option(
        False,
        "Divide the learning rates by K, so that a batch's steps go as far as one would.",
        only_if=_has_stages,
    )
    parameters: str = option(
        "adapted",
        "What the gradient score is taken over.",
        choices=("adapted", "norm", "head"),
        only_if=_scores_gradients,
    )
    backend: str = option(
        "auto",
        "What computes the gradient score. auto: Triton on CUDA.",
        choices=BACKENDS,
        only_if=_scores_gradients,
    )
    known_share: float = option(
        1.0,
        "CUPLOT-AT: the share of samples whose difficulty the curriculum gets. In a run, the "
        "difficulty is the stream's severity.",
        least=0,
        most=1,
        only_if=_has_stages,
    )

    def lr_scale(self, batch_size: int) -> float:
        """Return what each stage's learning rates are multiplied by."""
        return 1 / len(stage_sizes(batch_size, self.stages)) if self.split_rate else 1
