"""The adapter to the host benchmark, and the only code that knows its classes.

`register` is what an applied patch calls. The rest is private.
"""

from cuplot_plugin.host.registration import register

__all__ = ["register"]
