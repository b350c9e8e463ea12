"""Many runs: studies and tuning, on this machine or on Slurm. Private."""
