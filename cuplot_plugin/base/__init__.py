"""What every layer needs: errors, options, and running a model."""
