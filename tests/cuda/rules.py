"""What a real card does at an operation that the CPU would just run: refuse, wait, or vary."""

import torch
from torch.utils._pytree import tree_leaves

# Their result, or its size, has to reach the host.
READ_BACK = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2"}
TAKE_HOST_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}
# By the documentation of torch.use_deterministic_algorithms: it mends the first kind only.
ATOMIC_BY_DEFAULT = ("index_add", "scatter_add", "scatter_reduce")
ATOMIC_BACKWARD = ("upsample", "adaptive", "reflection_pad", "grid_sampler", "scaled_dot_product")


def refuse_what_cuda_would(name, args, kwargs, strict_strides):
    if name in ("_to_copy", "copy_"):
        return
    operands = [args[0], *args[2:]] if name in TAKE_HOST_INDICES and args[0].is_cuda else args
    tensors = [one for one in tree_leaves([operands, kwargs]) if torch.is_tensor(one)]
    if any(one.is_cuda for one in tensors):
        into_host = name.endswith("_") and not tensors[0].is_cuda
        if into_host or any(one.dim() and not one.is_cuda for one in tensors):
            raise RuntimeError(f"{name} has tensors on both cuda and the cpu")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{name} draws on cuda from a generator of the cpu")
    if name.startswith("_fused_adam"):  # weights, gradients, and the two moments
        for four in zip(*args[:4], strict=True):
            axes = [at for at, size in enumerate(four[0].shape) if strict_strides or size > 1]
            if len({(one.dtype, *map(one.stride, axes)) for one in four}) > 1:
                raise RuntimeError(f"{name} has strides {[one.stride() for one in four]}")


def waits(name, args, kwargs, lands_on_cuda):
    if name == "_to_copy":
        return args[0].is_cuda != lands_on_cuda and not kwargs.get("non_blocking")
    if name == "copy_":
        return args[0].is_cuda != args[1].is_cuda and not any(args[2:])
    if name in TAKE_HOST_INDICES:
        given = [index for index in args[1] if index is not None]
        return any(index.dtype == torch.bool or not index.is_cuda for index in given)
    return name in READ_BACK


def varies(name, args):
    """Whether its sums may come in another order in the next run."""
    if name.endswith("backward") and any(kind in name for kind in ATOMIC_BACKWARD):
        return True
    if torch.are_deterministic_algorithms_enabled():
        return False
    if name.startswith("scatter") and args[2].shape[args[1]] == 1:  # one term for each sum
        return False
    return name.startswith(ATOMIC_BY_DEFAULT) and args[0].is_floating_point()
