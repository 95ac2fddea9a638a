"""Pictures and captions to latents and conditioning, through the user's VAE and CLIP or from other nodes."""
