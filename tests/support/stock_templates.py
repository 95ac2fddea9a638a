"""Runs ComfyUI's own workflow templates up to their sampler, on a test's models and pictures.

Loaders give the test's things, the prompt and the sizes are the test's, and nodes that only resize a picture pass it
on. Every other node, link and widget value is the template's.
"""

import asyncio
import json
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path

import nodes
import pytest

_MODULES = ("ace", "audio", "edit_model", "flux", "hunyuan", "ip2p", "lt", "lt_audio", "minimax_h3", "primitive")
_MODULES += ("qwen", "sd3", "wan")
_SAMPLERS = {"KSampler", "KSamplerAdvanced", "SamplerCustom", "SamplerCustomAdvanced"}
_PASS_ON = {
    "Canny", "ComfySwitchNode", "FluxKontextImageScale", "ImageScale", "ImageScaleToTotalPixels",
    "ResizeImageMaskNode", "ResizeImagesByLongerEdge", "Reroute", "BatchImagesNode", "MoGeInference", "MoGeRender",
}  # fmt: skip
_MUTED = 2
_BYPASSED = 4
_SUBGRAPH_INPUTS = -10
_SUBGRAPH_OUTPUTS = -20
_ABSENT = object()


class _AfterAnotherSampler(Exception):
    pass


@cache
def _node_classes():
    folder = Path(nodes.__file__).with_name("comfy_extras")
    for module in _MODULES:
        assert asyncio.run(nodes.load_custom_node(str(folder / f"nodes_{module}.py"), module_parent="comfy_extras"))
    return nodes.NODE_CLASS_MAPPINGS


@dataclass
class Supplies:
    vae: object
    clip: object
    values: dict  # in place of every input of these names
    audio_vae: object = None
    clip_vision: object = None
    pictures: list = field(default_factory=list)  # for Load Image nodes, in the order in which they are needed
    mask: object = None
    video: object = None


def sampler_inputs(name, supplies):
    """The positive CONDITIONING and the LATENT that the template's first sampler gets."""
    template = json.loads((files("comfyui_workflow_templates_json") / "templates" / f"{name}.json").read_bytes())
    definitions = {each["id"]: each for each in template.get("definitions", {}).get("subgraphs", [])}
    for graph, sampler in _Graph(template, definitions, supplies).samplers():
        try:
            latent = graph.input(sampler, "latent_image")
        except _AfterAnotherSampler:
            continue
        if sampler["type"] != "SamplerCustomAdvanced":
            return graph.input(sampler, "positive"), latent
        guider = graph.nodes[graph.links[_socket(sampler, "guider")["link"]][0]]
        return graph.input(guider, "conditioning" if guider["type"] == "BasicGuider" else "positive"), latent
    raise AssertionError(f"{name} has no sampler")


def _socket(node, name):
    return next((socket for socket in node.get("inputs", []) if socket["name"] == name), {"link": None})


def _by_name(declared, values):
    """Older templates hold widgets only by position."""
    names = []
    for name, (kind, *options) in declared.items():
        if isinstance(kind, list) or kind in ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO"):
            names.append(name)
        if options and options[0].get("control_after_generate"):
            names.append("control_after_generate")
    return dict(zip(names, values, strict=False))


class _Graph:
    """The template, or one use of a subgraph by the node `holder` of the graph `outer`."""

    def __init__(self, graph, definitions, supplies, outer=None, holder=None):
        self.graph, self.supplies, self.outer, self.holder = graph, supplies, outer, holder
        self.nodes = {node["id"]: node for node in graph["nodes"]}
        keys = "id", "origin_id", "origin_slot", "target_id", "target_slot"
        rows = [[link[key] for key in keys] if isinstance(link, dict) else link for link in graph["links"]]
        self.links = {row[0]: row[1:5] for row in rows}
        self.outputs = {}
        self.inner = {
            node["id"]: _Graph(definitions[node["type"]], definitions, supplies, self, node)
            for node in graph["nodes"]
            if node["type"] in definitions
        }

    def samplers(self):
        for node in self.nodes.values():
            if node["type"] in _SAMPLERS and not node["mode"]:
                yield self, node
            elif node["id"] in self.inner and not node["mode"]:
                yield from self.inner[node["id"]].samplers()

    def input(self, node, name):
        link = _socket(node, name).get("link")
        return _ABSENT if link is None else self._follow(link)

    def _follow(self, link):
        origin, slot, _, _ = self.links[link]
        if origin == _SUBGRAPH_INPUTS:
            return self.outer.input(self.holder, self.graph["inputs"][slot]["name"])
        node = self.nodes[origin]
        if node["mode"] == _MUTED or node["type"] == "PrimitiveNode":  # whose value the widget holds too
            return _ABSENT
        if node["mode"] == _BYPASSED and node["type"] != "LoadImage":  # a template may leave its picture optional
            alike = [socket for socket in node.get("inputs", []) if socket["type"] == node["outputs"][slot]["type"]]
            same_name = [socket for socket in alike if socket["name"] == node["outputs"][slot]["name"]]
            return self.input(node, (same_name or alike)[0]["name"]) if alike else _ABSENT
        if origin in self.inner:
            inner = self.inner[origin]
            ends = (key for key, row in inner.links.items() if row[2:] == [_SUBGRAPH_OUTPUTS, slot])
            return inner._follow(next(ends))
        if origin not in self.outputs:
            self.outputs[origin] = self._run(node)
        return self.outputs[origin][slot]

    def _run(self, node):
        kind, supplies = node["type"], self.supplies
        if kind in _SAMPLERS:
            raise _AfterAnotherSampler
        if kind == "ComfySwitchNode":
            switch = self.input(node, "switch")
            switch = node["widgets_values"][0] if switch is _ABSENT else switch
            return [self.input(node, "on_true" if switch else "on_false")]
        if kind in _PASS_ON:
            pictures = (s for s in node["inputs"] if s["type"] not in ("MOGE_MODEL", "INT") and s["link"] is not None)
            return [self.input(node, next(pictures)["name"])]
        if kind == "LoadImage":
            return [supplies.pictures.pop(0) if supplies.pictures else _ABSENT, supplies.mask]
        if kind == "GetVideoComponents":
            return [supplies.video]
        if kind == "GetICLoRAParameters":  # of the template's own LoRA
            return [_ABSENT]
        if "Load" in kind:
            is_for_audio = "audio" in json.dumps([kind, node["widgets_values"]]).lower() and supplies.audio_vae
            vae = supplies.audio_vae if is_for_audio else supplies.vae
            by_type = {"VAE": vae, "CLIP": supplies.clip, "CLIP_VISION": supplies.clip_vision}
            return [by_type.get(output["type"]) for output in node["outputs"]]
        if kind not in _node_classes():
            pytest.skip(f"this ComfyUI has no {kind}")
        node_class = _node_classes()[kind]
        inputs = self._inputs(node, node_class)
        if inputs.get("pixels", None) is None and kind == "VAEEncode":  # of a picture that the test does not give
            return [_ABSENT]
        if hasattr(node_class, "define_schema"):
            return node_class.execute(**inputs)
        return getattr(node_class(), node_class.FUNCTION)(**inputs)

    def _inputs(self, node, node_class):
        declared = node_class.INPUT_TYPES()
        declared = declared["required"] | declared.get("optional", {})
        widgets = node.get("widgets_values_named") or _by_name(declared, node.get("widgets_values") or [])
        inputs = {name: value for name, value in widgets.items() if name.partition(".")[0] in declared}
        for name in [*inputs, *(socket["name"] for socket in node.get("inputs", []))]:
            if name in self.supplies.values:
                inputs[name] = self.supplies.values[name]
            elif name.partition(".")[0] in declared and (value := self.input(node, name)) is not _ABSENT:
                inputs[name] = value

        for name in [name for name in inputs if "." in name]:  # parts of a growing list, or of a choice
            group, _, member = name.partition(".")
            if not isinstance(inputs.get(group), dict):
                inputs[group] = {group: inputs[group]} if group in inputs else {}
            inputs[group][member] = inputs.pop(name)
        return inputs
