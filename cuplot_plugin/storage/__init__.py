"""Files: atomic writes, downloads, tensor files and records."""
