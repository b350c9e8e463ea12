"""The training step, in a module whose state dict is all that a training needs to resume."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.casting import supports_channels_last
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.modules import at_least_float32, compute_logits
from cuplot_plugin.core.updater import Updater
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.training.recipes import Phase, Recipe

_PROJECTION_WIDTH = 128


class Trainer(nn.Module):
    """A model with an optimiser for each phase of its recipe, and its best weights so far."""

    steps: Tensor  # This counts the steps of all phases.
    best_accuracy: Tensor
    best_step: Tensor

    def __init__(
        self, model: Preprocessed, recipe: Recipe, example: Tensor, mixed_precision: bool
    ) -> None:
        """Set up the training. `example` is a batch of images that the model accepts."""
        super().__init__()
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError(
                "All of the model is frozen. Let the parameters to train require grad."
            )
        self.best = copy.deepcopy(model.network).requires_grad_(False)
        self.model = model
        self._recipe, self._mixed_precision = recipe, mixed_precision

        uses_projector = any(phase.uses_projector for phase in recipe.phases)
        has_head_lr = any(phase.head_lr_multiplier != 1 for phase in recipe.phases)
        if recipe.head_only or uses_projector or has_head_lr:
            self._head = find_head(model, example)
        if recipe.head_only:
            model.requires_grad_(False)
            self._head.layer.requires_grad_(True)
        self.projector = self._build_projector(example) if uses_projector else nn.Identity()

        self._memory_format = torch.contiguous_format
        if supports_channels_last(model, example):
            self._memory_format = torch.channels_last
        trained = nn.ModuleDict({"model": model, "projector": self.projector})
        self.updaters = nn.ModuleList(
            Updater(trained, self._parameter_groups(trained, phase), phase.optim)
            for phase in recipe.phases
        )
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("best_accuracy", torch.tensor(-1.0, dtype=torch.float64))
        self.register_buffer("best_step", torch.tensor(0))

    def _build_projector(self, example: Tensor) -> nn.Module:
        """Build the MLP that maps the features to the space of the contrastive loss."""
        with torch.no_grad():
            _, features = self._head.forward(example)
        width = features.shape[1]
        layers = nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _PROJECTION_WIDTH)
        return nn.Sequential(*layers).to(example.device)

    def _parameter_groups(self, trained: nn.Module, phase: Phase) -> list[dict[str, Any]]:
        parameters = [parameter for parameter in trained.parameters() if parameter.requires_grad]
        if phase.head_lr_multiplier == 1:
            return [{"params": parameters}]
        head = set(self._head.layer.parameters())
        return [
            {"params": [p for p in parameters if p not in head]},
            {
                "params": [p for p in parameters if p in head],
                "multiplier": phase.head_lr_multiplier,
            },
        ]

    def train_step(self, phase_index: int, step: int, views: Tensor, labels: Tensor) -> Tensor:
        """Take a phase's `step`-th step on views of shape (n, v, 3, H, W), and return the loss."""
        phase, updater = self._recipe.phases[phase_index], self.updaters[phase_index]
        assert isinstance(updater, Updater)
        for group in updater.optimizer.param_groups:
            group["lr"] = phase.learning_rate(step) * group.get("multiplier", 1)
        updater.scales_loss = self._mixed_precision and views.is_cuda  # The CPU uses bfloat16.

        images = views.transpose(0, 1).flatten(0, 1).contiguous(memory_format=self._memory_format)
        self.model.train(not self._recipe.head_only)
        with torch.autocast(images.device.type, enabled=self._mixed_precision):
            if phase.uses_projector:
                logits, features = self._head.forward(images)
                projections = self.projector(features)
            else:
                logits = projections = compute_logits(self.model, images)
        by_view = (-1, len(labels))
        logits = at_least_float32(logits).unflatten(0, by_view)
        projections = at_least_float32(projections).unflatten(0, by_view)
        loss = phase.loss(logits, labels, projections)
        updater.step(loss, max_norm=phase.max_grad_norm)
        self.steps += 1
        return loss.detach()

    @torch.no_grad()
    def count_correct(self, images: Tensor, labels: Tensor) -> int:
        """Return how many of the images the model classifies correctly in eval mode."""
        images = images.contiguous(memory_format=self._memory_format)
        return int((compute_logits(self.model.eval(), images).argmax(1) == labels).sum())

    def keep_if_best(self, accuracy: float) -> None:
        """Copy the weights into `best`, if they are finite and no earlier ones were better."""
        finite = all(tensor.isfinite().all() for tensor in self.model.state_dict().values())
        if finite and accuracy >= self.best_accuracy:
            self.best.load_state_dict(self.model.network.state_dict())
            self.best_accuracy.fill_(accuracy)
            self.best_step.copy_(self.steps)
