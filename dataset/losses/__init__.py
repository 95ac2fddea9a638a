"""Each picture's loss through a run: how it is stored, and which pictures stand out by it."""
