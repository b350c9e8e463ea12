"""A snapshot of the user's model, from which `unwrap` gives it back exactly as it was."""

from collections import OrderedDict
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import tensors_sha256, unwrapped


class ModelSnapshot:
    """Keeps each tensor's values, and each module's attributes: its mode, hooks and children."""

    @torch.inference_mode(False)
    def __init__(self, model: nn.Module) -> None:
        self._model, inner = model, unwrapped(model)
        self._attributes = [(module, _copy_attributes(module)) for module in inner.modules()]
        self._tensors_by_name = inner.state_dict(keep_vars=True)
        self._tensors = {
            tensor: (_cpu_copy(tensor), tensor.device, tensor.requires_grad)
            for tensor in chain(inner.parameters(), inner.buffers())
        }
        self._gradients: dict[Tensor, Tensor | None] = {p: p.grad for p in inner.parameters()}

    @cached_property
    def weights_sha256(self) -> str:
        copies = {id(tensor): values for tensor, (values, *_) in self._tensors.items()}
        named = self._tensors_by_name.items()
        return tensors_sha256({name: copies.get(id(tensor), tensor) for name, tensor in named})

    @torch.inference_mode(False)
    @torch.no_grad()
    def restore(self) -> nn.Module:
        """Put everything back in place, and return the model."""
        for module, attributes in self._attributes:
            current = vars(module)
            for name in current.keys() - attributes.keys():
                del current[name]
            for name, (value, entries) in attributes.items():
                current[name] = value
                if entries is not None:  # This is in place, as a hook's handle refers to its dict.
                    value.clear()
                    value.update(entries)
        for tensor, (values, device, requires_grad) in self._tensors.items():
            if tensor.is_inference():  # The method has worked on a copy of it.
                continue
            if (tensor.dtype, tensor.device, tensor.shape) == (values.dtype, device, values.shape):
                tensor.copy_(values)
            else:
                tensor.data = values.to(device)
            if tensor in self._gradients:
                tensor.requires_grad_(requires_grad).grad = None
                if (gradient := self._gradients[tensor]) is not None:
                    gradient.data = gradient.data.to(tensor)  # It was converted with the model.
                    tensor.grad = gradient
        return self._model


def _cpu_copy(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.is_meta else tensor.detach().to("cpu", copy=True)


def _copy_attributes(module: nn.Module) -> dict[str, tuple[Any, Any]]:
    """Return each attribute's value, with a copy of its entries if it is a dict or a set."""
    copies: dict[str, tuple[Any, Any]] = {}
    for name, value in vars(module).items():
        if isinstance(value, Tensor) and not value.is_leaf:
            value = value.detach()  # A weight that weight_norm computed must not keep its graph.
        has_entries = type(value) in (dict, OrderedDict, set)
        copies[name] = value, value.copy() if has_entries else None
    return copies
