"""Methods that adapt more than the normalisation layers."""

from torch import Tensor

from cuplot_plugin._errors import InputError
from cuplot_plugin.methods._method import Method


class WholeModelMethod(Method):
    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()


class ExtractorMethod(WholeModelMethod):
    """All but the head, which is frozen once a batch has shown which layer it is."""

    _uses_head = True

    def begin_batch(self, images: Tensor) -> None:
        self._head_layer.requires_grad_(self._head_learns)
        if not self.collect_params():
            raise InputError(
                "There is nothing to adapt: the model is only a classifier layer, which stays "
                "fixed. Use a deeper model, or cuplot with CUPLOT.ADAPT_HEAD true."
            )

    @property
    def _head_learns(self) -> bool:
        return False
