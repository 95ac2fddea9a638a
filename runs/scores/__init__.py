"""The scores of a run's samples and previews: how they are stored, and which checkpoint they favour."""
