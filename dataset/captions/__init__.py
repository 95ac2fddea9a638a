"""From a caption as it was written to the texts that are encoded."""
