"""Building blocks for a method of your own. Only the names in `__all__` are public.

In this example the teacher labels each batch, and also predicts and is exported. Without the last
two methods, the student would be.

Example:
    >>> from cuplot_plugin import Method, blocks
    >>> class MeanTeacher(Method):
    ...     def make_parts(self):
    ...         self.teacher = blocks.make_teacher(self.model)
    ...
    ...     def loss_calculation(self, stage):
    ...         targets = blocks.compute_logits(self.teacher, stage.images)
    ...         return blocks.cross_entropy(stage.logits, targets)[stage.admitted].mean()
    ...
    ...     def end_batch(self):
    ...         blocks.update_teacher(self.teacher, self.model, momentum=0.999)
    ...
    ...     def predict_as_is(self, images):
    ...         return blocks.compute_logits(self.teacher, images)
    ...
    ...     def network_for_export(self, images):
    ...         return self.teacher
"""

from cuplot_plugin.base.modules import compute_logits, device_of, norm_parameters
from cuplot_plugin.blocks.bank import MemoryBank
from cuplot_plugin.blocks.batch_norm import (
    BatchNormCall,
    batch_norm_layers,
    intercept_batch_norm,
    use_batch_statistics,
    use_source_statistics,
)
from cuplot_plugin.blocks.losses import (
    contrastive_loss,
    cross_entropy,
    diversity_loss,
    entropy,
    hard_cross_entropy,
    symmetric_cross_entropy,
)
from cuplot_plugin.blocks.state import LazyBuffer, SampleBuffer, frozen_copies
from cuplot_plugin.blocks.teacher import make_teacher, update_teacher
from cuplot_plugin.blocks.views import flip_and_shift, strong_augment

__all__ = [
    "BatchNormCall",
    "LazyBuffer",
    "MemoryBank",
    "SampleBuffer",
    "batch_norm_layers",
    "compute_logits",
    "contrastive_loss",
    "cross_entropy",
    "device_of",
    "diversity_loss",
    "entropy",
    "flip_and_shift",
    "frozen_copies",
    "hard_cross_entropy",
    "intercept_batch_norm",
    "make_teacher",
    "norm_parameters",
    "strong_augment",
    "symmetric_cross_entropy",
    "update_teacher",
    "use_batch_statistics",
    "use_source_statistics",
]
