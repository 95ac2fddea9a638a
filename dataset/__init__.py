"""Finds, decodes, encodes, caches and orders the training data. Plain PyTorch, Pillow and PyAV.

A folder becomes a batch in these stages:

    Item      a file with its caption, mask and controls      sources/load.py
    Cut       an item at one size, or a clip or an excerpt    media/plan.py
    Example   a cut's latents and texts, in the cache         encode.py
    Sample    the tensors that one step trains on             order.py, data.py
"""
