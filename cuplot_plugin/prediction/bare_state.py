"""A state as `adapt` has it for the network itself, with no preprocessing round that."""

from torch import Tensor

from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.serving.session import Session

_State = dict[str, Tensor]
_INNER = "network."
_IMAGES = ("_stream_mode.images.samples", "_gathered.samples")


class BareState:
    def __init__(self, method: Session, model: Preprocessed) -> None:
        self._model, self._names = model, model.network.state_dict().keys()
        named = ((name.removeprefix("_method."), module) for name, module in method.named_modules())
        self._copies = [f"{name}." for name, module in named if isinstance(module, Preprocessed)]
        # The optimiser's keys are the student's, each with a slot after it.
        self._prefixes = [*self._copies, self._copies[0].replace("model.", "_updater.", 1)]
        self._images = list(_IMAGES)
        if method.origin().method == "tast_bn":
            self._images.append("_bank.features")

    def of(self, wrapped: _State) -> _State:
        own = self._constants()
        return {
            self._moved(key, _INNER, ""): self._converted(key, value, to_network=True)
            for key, value in wrapped.items()
            if key not in own
        }

    def wrapped(self, bare: _State) -> _State:
        return self._constants() | {
            self._moved(key, "", _INNER): self._converted(key, value, to_network=False)
            for key, value in bare.items()
        }

    def _constants(self) -> _State:
        buffers = dict(self._model.named_buffers(recurse=False))
        return {copy + name: value for copy in self._copies for name, value in buffers.items()}

    def _moved(self, key: str, before: str, after: str) -> str:
        for prefix in self._prefixes:
            name = key.removeprefix(prefix + before)
            if name != key and (name in self._names or name.rpartition(".")[0] in self._names):
                return prefix + after + name
        return key

    def _converted(self, key: str, value: Tensor, to_network: bool) -> Tensor:
        """Images that wait in a state are as their model takes them."""
        if key not in self._images or not value.numel():
            return value
        model, is_flat = self._model, value.dim() < 4
        images = value.unflatten(-1, (3, -1, 1)) if is_flat else value
        mean, std = model.mean.to(value), model.std.to(value)
        order = [2, 1, 0] if model.bgr else [0, 1, 2]
        if to_network:
            return ((images - mean) / std)[..., order, :, :].reshape(value.shape)
        return (images[..., order, :, :] * std + mean).reshape(value.shape)
