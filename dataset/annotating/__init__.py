"""Writes what captioners and maskers make of a dataset's pictures, and knows what is left to do."""
