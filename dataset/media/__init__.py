"""Chooses the buckets, crops and clips of pictures and videos, and decodes them."""
