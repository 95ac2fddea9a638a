"""A run on disk: its folder, identity, checkpoints, metrics and report, and `train`, which puts a run together."""
