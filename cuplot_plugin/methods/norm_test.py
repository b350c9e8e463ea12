"""Normalise each batch with its own BatchNorm statistics, and learn nothing: the paper's BN."""

from cuplot_plugin import Adapter, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.blocks import batch_norm_layers, use_batch_statistics


@register_method("norm_test")
class NormTest(Adapter, learns=False):
    def configure_model(self) -> None:
        if not batch_norm_layers(self.model):
            raise InputError(
                "norm_test finds nothing to adapt: the model has no BatchNorm layer. Use source, "
                "which gives the same predictions, or tent or cuplot."
            )
        self.model.eval()
        self.model.requires_grad_(False)
        use_batch_statistics(self.model)
