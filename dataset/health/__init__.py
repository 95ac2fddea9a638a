"""Finds what is wrong with a dataset, and says what becomes of each of its files."""
