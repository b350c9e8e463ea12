"""The yacs schema, and reading configs and overrides against it. Private."""
