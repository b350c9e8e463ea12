"""The user's model as it was given, so that it can be given back."""

from collections import OrderedDict
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import tensors_sha256, unwrapped


class Given:
    """Modes, hooks and layers are all attributes of some module, so those are what is kept."""

    def __init__(self, model: nn.Module) -> None:
        self._model, inner = model, unwrapped(model)
        self._attributes = [(module, _copied(vars(module))) for module in inner.modules()]
        self._named = inner.state_dict(keep_vars=True)
        self._tensors = {
            tensor: (_kept(tensor), tensor.device, tensor.requires_grad)
            for tensor in chain(inner.parameters(), inner.buffers())
        }
        self._gradients: dict[Tensor, Tensor | None] = {p: p.grad for p in inner.parameters()}
        _replace_inference_tensors(inner)

    @cached_property
    def weights_sha256(self) -> str:
        kept = {id(tensor): values for tensor, (values, *_) in self._tensors.items()}
        return tensors_sha256({name: kept.get(id(t), t) for name, t in self._named.items()})

    @torch.no_grad()
    def restored(self) -> nn.Module:
        for module, attributes in self._attributes:
            now = vars(module)
            for name in now.keys() - attributes.keys():
                del now[name]
            for name, (value, entries) in attributes.items():
                now[name] = value
                if entries is not None:  # in place: a hook's handle refers to its dict
                    value.clear()
                    value.update(entries)
        for tensor, (values, device, requires_grad) in self._tensors.items():
            if tensor.is_inference():  # its stand-in has done the work
                continue
            if (tensor.dtype, tensor.device, tensor.shape) == (values.dtype, device, values.shape):
                tensor.copy_(values)
            else:
                tensor.data = values.to(device)
            if tensor in self._gradients:
                gradient = self._gradients[tensor]  # which converting the model converts too
                tensor.requires_grad_(requires_grad).grad = None
                if gradient is not None:
                    gradient.data = gradient.data.to(tensor)
                    tensor.grad = gradient
        return self._model


def _kept(tensor: Tensor) -> Tensor:
    """On the CPU, where it takes none of a GPU's memory."""
    return tensor.detach() if tensor.is_meta else tensor.detach().to("cpu", copy=True)


def _copied(attributes: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Each value, and its entries if it has any."""
    return {
        # What weight_norm computed must not keep its graph alive.
        name: (value.detach(), None)
        if isinstance(value, Tensor) and not value.is_leaf
        else (value, value.copy() if type(value) in (dict, OrderedDict, set) else None)
        for name, value in attributes.items()
    }


def _replace_inference_tensors(model: nn.Module) -> None:
    """What was made under torch.inference_mode can neither learn nor be reset. A copy can."""
    copies: dict[Tensor, Tensor] = {}  # tied weights stay tied
    for module in model.modules():
        holder: Any
        for holder in (module._parameters, module._buffers, vars(module)):
            for name, value in holder.items():
                if isinstance(value, Tensor) and value.is_inference():
                    copy = value.detach().clone()
                    if isinstance(value, nn.Parameter):
                        copy = nn.Parameter(copy, value.requires_grad)
                    holder[name] = copies.setdefault(value, copy)
