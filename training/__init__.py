"""The training step, and all that it needs. To follow a step, read loop.py, trainer.py, model.py and objective.py."""
