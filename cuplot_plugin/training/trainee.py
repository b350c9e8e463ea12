"""A model in training, with all the state that its training needs to continue."""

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

_PROJECTED = 128


class Trainee(nn.Module):
    steps: Tensor  # taken so far
    best_accuracy: Tensor
    best_step: Tensor

    def __init__(self, model: Preprocessed, recipe: Recipe, trial: Tensor, half: bool) -> None:
        super().__init__()
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError(
                "All of the model is frozen. Let the parameters to train require grad."
            )
        self.best = copy.deepcopy(model.network).requires_grad_(False)
        self._recipe, self._half = recipe, half
        if recipe.head_only:
            head = find_head(model, trial).layer
            model.requires_grad_(False)
            head.requires_grad_(True)
        projector: nn.Module = nn.Identity()
        if any(phase.projects or phase.head_boost != 1 for phase in recipe.phases):
            self._head = find_head(model, trial)
        if any(phase.projects for phase in recipe.phases):
            with torch.no_grad():
                width = self._head.forward(trial)[1].shape[1]
            layers = nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _PROJECTED)
            projector = nn.Sequential(*layers).to(trial.device)
        self.model, self.projector = model, projector
        laid_out = supports_channels_last(model, trial)
        self._layout = torch.channels_last if laid_out else torch.contiguous_format
        learners = nn.ModuleDict({"model": model, "projector": projector})
        learning = [parameter for parameter in learners.parameters() if parameter.requires_grad]
        self.updaters = nn.ModuleList(
            Updater(learners, self._groups(learning, phase), phase.optim) for phase in recipe.phases
        )
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("best_accuracy", torch.tensor(-1.0, dtype=torch.float64))
        self.register_buffer("best_step", torch.tensor(0))

    def _groups(self, learning: list[nn.Parameter], phase: Phase) -> list[dict[str, Any]]:
        if phase.head_boost == 1:
            return [{"params": learning}]
        head = set(self._head.layer.parameters())
        return [
            {"params": [p for p in learning if p not in head]},
            {"params": [p for p in learning if p in head], "boost": phase.head_boost},
        ]

    def learn(self, at: int, step: int, views: Tensor, labels: Tensor) -> Tensor:
        """The `step`-th step of the `at`-th phase, on (n, v, 3, H, W) views. Returns the loss."""
        phase, updater = self._recipe.phases[at], self.updaters[at]
        assert isinstance(updater, Updater)
        for group in updater.optimizer.param_groups:
            group["lr"] = phase.rate(step) * group.get("boost", 1)
        updater.scales_loss = self._half and views.is_cuda  # The CPU's half type is bfloat16.
        images = views.transpose(0, 1).flatten(0, 1).contiguous(memory_format=self._layout)
        self.model.train(not self._recipe.head_only)
        with torch.autocast(images.device.type, enabled=self._half):
            if phase.projects:
                logits, features = self._head.forward(images)
                projected = self.projector(features)
            else:
                logits = projected = compute_logits(self.model, images)
        logits, projected = (
            at_least_float32(rows).unflatten(0, (-1, len(labels))) for rows in (logits, projected)
        )
        loss = phase.loss(logits, labels, projected)
        updater.step(loss, max_norm=phase.clip)
        self.steps += 1
        return loss.detach()

    @torch.no_grad()
    def count_right(self, images: Tensor, labels: Tensor) -> int:
        logits = compute_logits(self.model.eval(), images.contiguous(memory_format=self._layout))
        return int((logits.argmax(1) == labels).sum())

    def keep_if_best(self, accuracy: float) -> None:
        finite = all(tensor.isfinite().all() for tensor in self.model.state_dict().values())
        if finite and accuracy >= self.best_accuracy:
            self.best.load_state_dict(self.model.network.state_dict())
            self.best_accuracy.fill_(accuracy)
            self.best_step.copy_(self.steps)
