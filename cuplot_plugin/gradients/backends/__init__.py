"""Back ends: each turns a described per-sample gradient into ‖G − g_i‖₁. Private."""
