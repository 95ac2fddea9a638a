"""Frozen layers, block streaming, recomputation and the memory plan. Plain PyTorch."""
