"""‖G − g_i‖₁ for any model: a rule per layer type, and an exact path for the rest. Private."""
