"""Small captioners and maskers, for a server or for ComfyUI's executor in this process. They log what they see."""

import asyncio
import weakref

import comfy.model_management
import torch
from comfy_execution.graph_utils import ExecutionBlocker, GraphBuilder

LOG = []
ALIVE = weakref.WeakSet()  # every picture that has passed through Copy, and is still in memory
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def colour_of(image):
    return list(COLOURS)[image[..., :3].mean(dim=(0, 1, 2)).argmax()]


def simple(inputs, outputs, **attributes):
    """Makes a node of a function."""

    def make(function):
        members = {"FUNCTION": "run", "RETURN_TYPES": outputs, "CATEGORY": "tests", "run": staticmethod(function)}
        members["INPUT_TYPES"] = classmethod(lambda cls: {"required": {name: (kind,) for name, kind in inputs.items()}})
        NODE_CLASS_MAPPINGS[function.__name__] = type(function.__name__, (), members | attributes)

    return make


NODE_CLASS_MAPPINGS = {}


@simple({"name": "STRING"}, ("TAGGER",))
def LoadTagger(name):
    LOG.append("load")
    return (name,)


@simple({"tagger": "TAGGER", "image": "IMAGE", "seed": "INT"}, ("STRING",))
def Tag(tagger, image, seed):
    """`tagger` is a format for the picture's colour. Some misbehave on blue."""
    colour = colour_of(image)
    if colour == "blue" and tagger == "cancel" and "cancelled" not in LOG:
        LOG.append("cancelled")
        raise comfy.model_management.InterruptProcessingException
    LOG.append(colour)
    if colour == "blue" and tagger == "fail":
        raise ValueError("too blue")
    if colour == "blue" and tagger in ("silent", "block"):
        return ("" if tagger == "silent" else ExecutionBlocker(None),)
    return (tagger.format(colour) if "{}" in tagger else colour,)


@simple({"tagger": "TAGGER", "image": "IMAGE", "seed": "INT"}, ("STRING",))
async def TagLater(tagger, image, seed):
    await asyncio.sleep(0.001)
    return (colour_of(image),)


@simple({"tagger": "TAGGER", "image": "IMAGE", "seed": "INT"}, ("STRING",))
def TagByExpansion(tagger, image, seed):
    graph = GraphBuilder()
    inner = graph.node("Tag", tagger=tagger, image=image, seed=seed)
    return {"result": (inner.out(0),), "expand": graph.finalize()}


@simple({"tagger": "TAGGER", "image": "IMAGE", "seed": "INT"}, ("STRING",), INPUT_IS_LIST=True)
def TagAllAsOne(tagger, image, seed):
    return ("one text",)


@simple({"image": "IMAGE"}, ("IMAGE",))
def Copy(image):
    copy = image.clone()
    ALIVE.add(copy)
    LOG.append(len(ALIVE))
    return (copy,)


@simple({"image": "IMAGE", "level": "FLOAT"}, ("MASK",))
def MaskRed(image, level):
    LOG.append("mask")
    return ((image[..., 0] - image[..., 2] > level).float(),)


@simple({"image": "IMAGE"}, ("MASK",))
def MaskEachChannel(image):
    return (image[0].movedim(-1, 0)[:2],)


@simple({"image": "IMAGE", "side": "INT", "value": "FLOAT"}, ("MASK",))
def SquareMask(image, side, value):
    return (torch.eye(side)[None] * value,)


@simple({"text": "STRING"}, (), OUTPUT_NODE=True)
def Show(text):
    return {"ui": {"text": [text]}}


@simple({"dataset": "GRAFT_DATASET"}, (), OUTPUT_NODE=True)
def Receive(dataset):
    """Stands for training."""
    return {"ui": {"datasets": [dataset]}}
