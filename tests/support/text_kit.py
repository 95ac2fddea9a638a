"""A small model with text encoders, and data with a trigger, for runs that train the text side."""

import files
import kit
import torch
import zoo

from graft.dataset.items import Dataset, Item
from graft.dataset.options import Options
from graft.training.settings import TextSettings
from graft.training.text_encoder import TextTraining


class TextSetup:
    def __init__(self, family="flux", device="cpu", trigger="ohwx"):
        if family == "flux":
            self.model, self.clip = kit.model(family, device, vec_in_dim=zoo.CLIP_WIDTH), zoo.flux_clip()
        else:
            sizes = {"context_dim": 2 * zoo.CLIP_WIDTH, "adm_in_channels": zoo.CLIP_WIDTH + 6 * 256}
            self.model, self.clip = kit.model(family, device, **sizes), zoo.sdxl_clip()
        pixels = torch.rand(4, 64, 64, 3, generator=torch.Generator().manual_seed(0))
        options = [Options(trigger=trigger, caption_dropout=0.2)] * 2 + [Options(role="regularisation")] * 2
        captions = [("a cat (tabby)",), ("a photo of ohwx.",), ("a dog",), ("a bird",)]
        items = (Item(f"{n}.png", *fields) for n, fields in enumerate(zip(pixels, captions, options, strict=True)))
        self.data = files.encode(Dataset(tuple(items)), zoo.taesd(16 if family == "flux" else 4), self.clip)

    def text(self, **settings):
        return TextTraining(TextSettings(**{"token": True, "encoders": "all", **settings}), self.clip)

    def train(self, text, watchers=(), **settings):
        return kit.train(self.model, self.data, watchers, text=text, **settings)
