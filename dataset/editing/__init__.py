"""Changes a dataset's captions, masks and marks, in steps that can be undone. Start at editor.py."""
