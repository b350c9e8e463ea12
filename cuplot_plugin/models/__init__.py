"""Architectures, and loading checkpoints into them. Private."""
