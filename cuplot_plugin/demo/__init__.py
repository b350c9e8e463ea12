"""`cuplot demo`, which needs no download: a benchmark on digits, and a camera that drifts."""
