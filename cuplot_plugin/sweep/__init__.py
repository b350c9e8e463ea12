"""This private package makes many runs, for studies and tuning, on this machine or on Slurm."""
