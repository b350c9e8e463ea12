"""What goes round any method: a window, flip averaging, or lasting statistics."""
