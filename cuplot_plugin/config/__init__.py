"""This private package has the yacs schema, and reads configs and overrides against it."""
