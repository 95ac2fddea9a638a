"""Block streaming, recomputation, measuring and the execution plan. Plain PyTorch."""
