"""Modules for a method's state. As attributes of a method, they are saved and reset with it."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn


class LazyModule(nn.Module):
    """A module whose tensors get their shapes from the first batch, or from a loaded state."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (saved := state_dict.get(prefix + name)) is not None:
                self._buffers[name] = torch.empty_like(saved, device=buffer.device)
        for name, parameter in self.named_parameters(recurse=False):
            if (saved := state_dict.get(prefix + name)) is not None:
                # The optimiser holds the parameter, so only its data is replaced.
                parameter.data = torch.empty_like(saved, device=parameter.device)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class CpuState(LazyModule):
    """Small tensors that stay on the CPU, in float32, so that no decision waits for a GPU."""

    def _apply(self, *_: Any, **__: Any) -> Self:
        return self


class LazyBuffer(LazyModule):
    """One tensor, `value`, which is empty until it is assigned or averaged into.

    Args:
        device: The model's device.

    Example:
        >>> mean_probs = LazyBuffer(logits.device)
        >>> mean_probs.update_average(logits.softmax(1).mean(0), momentum=0.9)
    """

    value: Tensor

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("value", torch.empty(0, device=device))

    @property
    def is_set(self) -> bool:
        return self.value.numel() > 0

    def update_average(self, value: Tensor, momentum: float) -> None:
        """Update a moving average that starts at its first value, and ignores non-finite ones."""
        value = value.detach()
        if value.isfinite().all():
            self.value = momentum * self.value + (1 - momentum) * value if self.is_set else value


class SampleBuffer(nn.Module):
    """A queue of the latest samples, such as images. Samples of a new shape start it afresh.

    Args:
        capacity: The most samples that are kept. By default there is no limit.

    Example:
        >>> buffer = SampleBuffer(capacity=256)
        >>> buffer.append(images)
        >>> replayed = buffer.latest(64)
    """

    def __init__(self, capacity: int | None = None) -> None:
        super().__init__()
        self.capacity = capacity
        self._batches = deque[Tensor]()  # Kept apart, so that appending copies the new batch only.

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    def matches(self, samples: Tensor) -> bool:
        """Return whether the buffer holds samples of the same shape as these."""
        return bool(self._batches) and self._batches[0].shape[1:] == samples.shape[1:]

    def append(self, samples: Tensor) -> None:
        """Store a copy of the samples, and drop the oldest ones that exceed the capacity."""
        if not self.matches(samples):
            self.clear()
        self._batches.append(samples.detach().clone())
        while self.capacity is not None and (excess := len(self) - self.capacity) > 0:
            oldest = self._batches.popleft()
            if len(oldest) > excess:
                self._batches.appendleft(oldest[excess:])

    def latest(self, count: int | None = None) -> Tensor:
        """Return the latest `count` samples, or all of them, with the oldest first."""
        wanted, parts = len(self) if count is None else count, list[Tensor]()
        for batch in reversed(self._batches):
            if wanted > 0:
                parts.append(batch[-wanted:].to(self._batches[-1]))
                wanted -= len(batch)
        return torch.cat(parts[::-1]) if parts else torch.empty(0)

    def concat(self, samples: Tensor) -> Tensor:
        """Return the stored samples followed by these, without storing them."""
        if not self.matches(samples):
            return samples
        return torch.cat([self.latest().to(samples), samples])

    def clear(self) -> None:
        self._batches.clear()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *_: Any) -> None:
        destination[prefix + "samples"] = self.latest()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (saved := state_dict.get(prefix + "samples")) is None:
            _, _, missing_keys, *_ = rest
            missing_keys.append(prefix + "samples")
            return
        self.clear()
        if len(saved):
            self.append(saved)


def frozen_copies(parameters: Iterable[Tensor]) -> nn.ParameterList:
    """Return copies of the parameters that never learn, such as the source's weights.

    Args:
        parameters: The tensors to copy.

    Example:
        >>> source_weights = frozen_copies(norm_parameters(model))
    """
    return nn.ParameterList(p.detach().clone() for p in parameters).requires_grad_(False)
