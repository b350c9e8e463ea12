"""The data sets: one file for each layout. `_catalogue` names them. Private."""
