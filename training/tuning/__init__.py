"""Tries the model before training, and chooses its execution plan by measurement."""
