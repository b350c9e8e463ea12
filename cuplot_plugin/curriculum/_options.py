"""The curriculum's options: the config node CURRICULUM."""

from dataclasses import dataclass

from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._criteria import CRITERIA
from cuplot_plugin.gradients._distance import REFERENCES
from cuplot_plugin.gradients.backends._choice import BACKENDS


@dataclass(frozen=True)
class Curriculum(Options):
    node = "CURRICULUM"

    stages: int = option(0, "K, at most the batch size n. 0 picks max(2, round(log₁₀ n)).", least=0)
    criterion: str = option("gradient", "What orders the samples.", choices=CRITERIA)
    reverse: bool = option(False, "Hardest first.")
    reference: str = option("mean", "G, from the gradients g_i (Eq. 5).", choices=REFERENCES)
    exact: bool = option(False, "One backward pass per sample where samples interact.")
    cumulative: bool = option(True, "A stage learns all samples admitted so far, or only its own.")
    parameters: str = option(
        "adapted", "What the gradient score is taken over.", choices=("adapted", "norm", "head")
    )
    backend: str = option(
        "auto", "What computes the gradient score. auto: Triton on CUDA.", choices=BACKENDS
    )
    known_share: float = option(
        1.0,
        "CUPLOT-AT: the share of samples whose difficulty the curriculum is told. In a run, the "
        "difficulty is the stream's severity.",
        least=0,
        most=1,
    )
