"""Takes files from a browser into a dataset. `upload.py` is the way in, and docs/uploads.md has the rules."""
