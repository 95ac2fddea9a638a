"""What the note says of keys that every trainer has in some form."""

MEMORY = "Graft fits the run into memory by itself"
PRECISION = "The model is used as ComfyUI loads it, and the adapter trains in fp32"
SPEED = "Graft chooses its kernels, compiling and threads"
CACHING = "Latents and captions are always cached"
OUTPUT = "The adapter goes to output/loras, and a run always keeps the state to continue"
LOGGING = "Graft logs to no service"
PUBLISHING = "Graft uploads nothing"
