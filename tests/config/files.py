"""Loading a config from a text."""

from cuplot_plugin.config.load import load_config


def load(tmp_path, text, *overrides):
    path = tmp_path / "mine.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, overrides)
