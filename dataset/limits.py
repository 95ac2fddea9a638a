"""Bounds far above real use, so that a slip is refused at once instead of filling memory."""

CAPTION_BYTES = 32_000
TABLE_BYTES = 256_000_000  # a TOML, JSONL or CSV file
PIXELS = 178_000_000  # in a picture or a frame; Pillow itself refuses a little more
SMALLEST_SIDE = 16
RESOLUTION = 4096
FRAMES = 1025  # in a clip
CLIP_PIXELS = 1_000_000_000  # in all the frames of a clip together, at the size trained
REPEATS = 100_000
EPOCH = 20_000_000  # samples in an epoch, with repeats
