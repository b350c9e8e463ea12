"""Reading the autograd graph."""

from collections import Counter

from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge

# These only rearrange a gradient's values, which no norm notices.
_RESHAPES = {
    f"{name}Backward0"
    for name in ("View", "UnsafeView", "ReshapeAlias", "Unsqueeze", "Permute", "Transpose", "T")
}


def graph_of(output: Tensor) -> Counter[Node]:
    """Every node behind `output`, with the number of edges that lead to it."""
    root = get_gradient_edge(output).node
    edges, pending = Counter([root]), [root]
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None:
                edges[node] += 1
                if edges[node] == 1:
                    pending.append(node)
    return edges


def hides_layers(graph: Counter[Node]) -> bool:
    """Re-entrant checkpointing does, and it allows `backward` only."""
    return any(node.name() == "CheckpointFunctionBackward" for node in graph)


def leaf_behind(tensor: Tensor) -> tuple[Tensor | None, list[Node]]:
    """The leaf that `tensor` is a mere reshaping of, if any, and the nodes down to it."""
    path = [get_gradient_edge(tensor).node]
    while path[-1].name() in _RESHAPES and (behind := path[-1].next_functions[0][0]) is not None:
        path.append(behind)
    return getattr(path[-1], "variable", None), path
