"""Scores pictures against the training pictures: likeness, copying and variety."""
