"""No adaptation."""

from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._statistics import use_source_statistics


@register("source")
class Source(Adapter):
    def configure_model(self) -> None:
        self.model.eval().requires_grad_(False)
        use_source_statistics(self.model)
