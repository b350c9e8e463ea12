"""Atomic writes, locks, downloads, and the files that runs store."""
