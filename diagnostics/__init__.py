"""Check Installation: tests a model on the user's own machine, and writes a report to share."""
