"""Graphs that train: the models that people use, and other trainers' recipes."""
