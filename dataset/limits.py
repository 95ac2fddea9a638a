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
EXTRA_CROPS = 100  # of one picture
TRIM_SECONDS = 1_000_000
REPEATS = 100_000
EPOCH = 20_000_000  # samples in an epoch, with repeats
UPLOAD_FILES = 200_000  # in one upload, with those in its zips
UPLOAD_BYTES = 100_000_000_000  # in one upload, with its zips unpacked
UPLOAD_FILE_BYTES = 20_000_000_000  # in a picture, a video or an audio file
ZIP_DIRECTORY_BYTES = 100_000_000  # in a zip's list of its files
SPARE_DISK_BYTES = 200_000_000  # that an upload leaves free, so that a run can still save
NAME_BYTES = 230  # in an uploaded name. Disks allow 255, and a number or a caption's suffix has to fit after it.
PATH_CHARACTERS = 1000
