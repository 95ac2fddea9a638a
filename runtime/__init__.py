"""Frozen layers and their weight formats, the mutation guard, compiling, and each processor's kernels."""
