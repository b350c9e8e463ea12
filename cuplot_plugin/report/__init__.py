"""Tables, plots and the submission bundle, from records alone. Private."""
