"""All that knows ComfyUI's internals: the one place to mend when ComfyUI changes."""
