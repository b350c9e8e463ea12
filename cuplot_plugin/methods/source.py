"""The unadapted model."""

from cuplot_plugin import Adapter, register_method


@register_method("source")
class Source(Adapter, learns=False):
    """An adapter that overrides nothing predicts with the model as it is."""
