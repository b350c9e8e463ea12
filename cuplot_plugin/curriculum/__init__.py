"""Criteria, the stage loop and the hook. Knows no particular method. Private."""
