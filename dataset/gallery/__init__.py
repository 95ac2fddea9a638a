"""A dataset as the gallery shows it: its items, their pictures, and what the checks find. Start at gallery.py."""
