"""Data sets, corruptions and streams. Private."""
