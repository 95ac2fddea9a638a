"""Adapter files as ComfyUI's Load LoRA sees them: its names for layers, reading a file, and applying one."""
