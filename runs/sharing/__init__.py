"""Export Adapter and `graft export`: from checkpoints and LoRA files to a file and a model card to publish."""
