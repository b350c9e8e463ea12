"""Methods that adapt the feature extractor, and hold the classifier layer fixed."""

from torch import Tensor, nn

from cuplot_plugin._errors import InputError
from cuplot_plugin.methods._method import Method


class ExtractorMethod(Method):
    _uses_head = True

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()  # the head is frozen once a batch has shown which layer it is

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

    @property
    def _head_layer(self) -> nn.Module:
        assert self._head is not None
        return self.model.get_submodule(self._head)
