"""What the core keeps for a method, and the conditions that each call runs under."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, memory_advice
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.modules import buffers_preserved, check_batch
from cuplot_plugin.base.options import Options
from cuplot_plugin.core.feed import Feed
from cuplot_plugin.core.first_look import first_look
from cuplot_plugin.core.given import Given
from cuplot_plugin.core.recent import ENOUGH, Recent
from cuplot_plugin.core.screen import Screen
from cuplot_plugin.core.turns import Turns
from cuplot_plugin.curriculum.batch import Difficulty, FiniteBatch
from cuplot_plugin.modes.mode import Mode
from cuplot_plugin.parts.batch_record import Status


@dataclass
class Workings:
    """The core's own attributes. They are kept together, so that a subclass's meet none of them."""

    groups: dict[type[Options], Any]
    feed: Feed
    status: Status
    given: Given
    mode: Mode | None = None
    head: Head | None = None
    needs_a_batch: bool = False  # for its statistics
    recent: Recent | None = None  # only where an export may take statistics from them
    has_looked: bool = False
    masked: Tensor | None = None  # (c,): the classes that the model rules out
    screen: Screen = field(default_factory=Screen)
    turns: Turns = field(default_factory=Turns)

    @contextmanager
    def taking(
        self, model: nn.Module, images: Tensor, difficulty: Difficulty | None = None
    ) -> Iterator[FiniteBatch]:
        """The batch's turn, in the precision that it is to have."""
        check_batch(images)
        advice = (
            f"The batch has {len(images)} samples. Pass or gather fewer, set mixed_precision=True, "
            "or learn in normalisation layers only (for cuplot: lr_scale=0, teacher=False)."
        )
        with (
            self.turns,
            torch.inference_mode(False),
            torch.enable_grad(),
            memory_advice(advice),
            self.screen.naming_the_shape(images),
        ):
            batch = FiniteBatch(self.feed.converted(model, images), difficulty)
            with self.feed.autocast(batch.images.device.type):
                self.screen = self.screen.checked(model, batch)
                if not self.has_looked and len(batch.images):
                    self.masked = first_look(model, batch.images)
                    self.has_looked = True
                yield batch

    def images_for_export(self, model: nn.Module, images: Tensor | None) -> Tensor | None:
        """The user's, or else the recent ones. None, if there are none and it needs none."""
        if images is not None:
            with self.taking(model, images) as batch:
                images = batch.images if len(batch.images) else None
        elif self.recent:
            images = self.recent.images
        if images is None:
            if self.needs_a_batch:
                raise InputError(
                    "The export needs BatchNorm statistics, and the method has had no image since "
                    "it was built, reset or loaded. Call export(images), with 64 or more."
                )
            return None
        if self.needs_a_batch and len(images) < ENOUGH:
            warnings.warn(
                f"The export has the statistics of only {len(images)} images, and may be poor. "
                "Adapt to 64 or more first.",
                RuntimeWarning,
                stacklevel=3,
            )
        return self.feed.converted(model, images)

    @contextmanager
    def at_rest(self, method: nn.Module, generator: torch.Generator) -> Iterator[None]:
        """A prediction may draw random numbers, or start a bank. Neither lasts."""
        drawn = generator.get_state()
        resting = partial(self.mode.at_rest, method) if self.mode else nullcontext
        try:
            with buffers_preserved(method, copies=False), torch.no_grad(), resting():
                yield
        finally:
            generator.set_state(drawn)
