"""What methods share: a teacher, a bank, views, the input filter, statistics and source data."""
