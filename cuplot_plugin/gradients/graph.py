"""Reading the autograd graph."""

from collections import Counter

from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge

# These nodes only rearrange a gradient's values, so they leave its norm as it is.
_RESHAPES = {
    f"{name}Backward0"
    for name in ("View", "UnsafeView", "ReshapeAlias", "Unsqueeze", "Permute", "Transpose", "T")
}


def graph_of(output: Tensor) -> Counter[Node]:
    """Return every node behind `output`, with the number of edges that lead to it."""
    root = get_gradient_edge(output).node
    edges, pending = Counter([root]), [root]
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None:
                edges[node] += 1
                if edges[node] == 1:
                    pending.append(node)
    return edges


def has_reentrant_checkpoint(graph: Counter[Node]) -> bool:
    """Return whether a re-entrant checkpoint hides some of the model's layers from the graph."""
    return any(node.name() == "CheckpointFunctionBackward" for node in graph)


def leaf_behind(tensor: Tensor) -> tuple[Tensor | None, list[Node]]:
    """Return the leaf that `tensor` merely reshapes, or None, and the nodes that lead to it."""
    path = [get_gradient_edge(tensor).node]
    while path[-1].name() in _RESHAPES and (parent := path[-1].next_functions[0][0]) is not None:
        path.append(parent)
    return getattr(path[-1], "variable", None), path
