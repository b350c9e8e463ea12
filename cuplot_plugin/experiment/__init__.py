"""The run loop, its record, and the demo. Private."""
