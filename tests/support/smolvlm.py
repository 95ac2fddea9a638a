"""A real vision-language model as a custom node, such as a user might install."""

import torch
from PIL import Image

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"


class SmolVLM:
    FUNCTION, RETURN_TYPES, CATEGORY = "describe", ("STRING",), "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"image": ("IMAGE",), "prompt": ("STRING",), "max_length": ("INT",)}}

    def __init__(self):
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self.processor = AutoProcessor.from_pretrained(NAME, do_image_splitting=False)
        self.model = AutoModelForImageTextToText.from_pretrained(NAME, dtype=torch.float32)

    def describe(self, image, prompt, max_length):
        pictures = [Image.fromarray((255 * pixels).round().byte().numpy()) for pixels in image]
        content = [*({"type": "image"} for _ in pictures), {"type": "text", "text": prompt}]
        text = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = self.processor(text=text, images=pictures, return_tensors="pt")
        (tokens,) = self.model.generate(**inputs, max_new_tokens=max_length, do_sample=False)
        return (self.processor.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True),)


NODE_CLASS_MAPPINGS = {"SmolVLM": SmolVLM}
