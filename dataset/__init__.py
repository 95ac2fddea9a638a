"""Finding, decoding, caching and ordering what is trained on. Plain PyTorch and Pillow."""
