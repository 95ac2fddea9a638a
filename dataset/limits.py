"""Limits far above real use, so that a mistake is refused at once instead of filling memory."""

CAPTION_BYTES = 32_000
TEXTS = 4096  # that one picture's captions become, through lines, wildcards and shuffling
TABLE_BYTES = 256_000_000  # in a JSON, JSONL or CSV file
SETTINGS_BYTES = 1_000_000  # in a TOML or YAML file
PIXELS = 178_000_000  # in a picture or a frame, just under Pillow's own limit
SMALLEST_SIDE = 16  # in pixels
RESOLUTION = 4096
FRAMES = 1025  # in a clip
CLIP_PIXELS = 256_000_000  # in all the frames of a clip together, at the bucket's size. A VAE takes 12 bytes for each.
CLIPS = 100_000  # from one video, or excerpts from one audio file
AUDIO_HOURS = 6  # of an audio file
SOUND_SECONDS = 600  # of an excerpt, or of a clip's sound
SHORTEST_SOUND = 0.1  # in seconds
SAMPLE_RATE = 192_000
REPEATS = 100_000
EPOCH = 20_000_000  # samples in an epoch, with repeats
