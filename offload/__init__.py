"""Frozen layers, recomputation and the memory plan. Plain PyTorch."""
