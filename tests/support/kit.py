"""Short ways to set up a training step on a model from the zoo."""

import dataclasses
import itertools
import json
from unittest.mock import patch

import comfy.model_management
import comfy.sampler_helpers
import comfy.samplers
import comfy.sd
import comfy.utils
import dynamic
import numpy as np
import pytest
import torch
import zoo

from graft.adapters.export import export
from graft.dataset.data import Data
from graft.host.encoding.latents import pair
from graft.offload.plan import Keep, Plan
from graft.runs import train as loop
from graft.training.context import TrainingContext
from graft.training.optimizers import KINDS
from graft.training.settings import TrainSettings

needs_muon = pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs PyTorch 2.9 or later")
OPTIMIZERS = [pytest.param(name, marks=needs_muon if name == "Muon" else []) for name in KINDS]


def every_family(test):
    """Runs a test on each family, loaded for the plain patcher and for dynamic VRAM."""
    families = [pytest.param(name, marks=[] if name in zoo.CORE else pytest.mark.slow) for name in zoo.FAMILIES]
    return pytest.mark.usefixtures("patcher")(pytest.mark.parametrize("family", families)(test))


def model(family, device="cpu", **options):
    patcher = zoo.build(family, **options)
    patcher.load_device = torch.device(device)
    return patcher


@torch.inference_mode()
def data(family, count=2, mixed=False, role="train"):
    """With `mixed`, sizes and caption lengths differ."""
    latents = [{"samples": zoo.latent(family, i, wide=mixed and i % 2 == 1)} for i in range(count)]
    texts = [zoo.conditioning(family, i, tokens=12 if mixed and i % 3 == 2 else 6) for i in range(count)]
    return Data(tuple(pair(latents, texts, role)))


SHAPES = {
    "flux": ({"hidden_size": 128, "num_heads": 8, "depth": 3, "depth_single_blocks": 5}, (16, 24, 24)),
    "wan21": ({"dim": 128, "num_heads": 4, "ffn_dim": 512, "num_layers": 6}, (16, 3, 16, 16)),
    "sdxl": ({}, (4, 24, 24)),
}


def sized(family, device, count=2):
    """A model whose weights and activations both matter."""
    config, shape = SHAPES[family]
    latents = torch.randn(count, *shape, generator=torch.Generator().manual_seed(0))
    examples = Data(tuple(pair([{"samples": latents}], [zoo.conditioning(family, 0)], "train")))
    return model(family, device, **config), examples


def context(patcher, **settings):
    return TrainingContext(patcher, torch.float32, TrainSettings(**settings))


def apply_adapter(patcher, tensors):
    """Through the stock loader."""
    return comfy.sd.load_lora_for_models(patcher, None, tensors, 1, 0)[0]


def batch(context, examples, sigma=None):
    items = []
    for index, example in enumerate(examples.examples):
        rng = np.random.default_rng(index)
        item = context.objective.noised(
            example.variants[0].sample(example.name, example.variants[0].texts[0]), rng, 1 / len(examples.examples)
        )
        items.append(item if sigma is None else dataclasses.replace(item, sigma=sigma))
    return items


@torch.no_grad()
def stir(context, size=0.05):
    """Move every trained value off its start, where half of the gradients are zero."""
    generator = torch.Generator().manual_seed(7)
    for parameter in context.parameters():
        parameter += size * torch.randn(parameter.shape, generator=generator).to(parameter.device)


def recompute(context, everything):
    context.executor.adopt(Plan(dict.fromkeys(context.blocks, Keep.INPUTS if everything else Keep.EVERYTHING)))


def gradients(context, items):
    """The batch's loss, and all gradients as one vector."""
    parameters = context.parameters()
    for parameter in parameters:
        parameter.grad = None
    loss = context.backward(items)
    return loss.item(), flat(torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)


def flat(tensors):
    return torch.cat([tensor.detach().flatten().cpu().double() for tensor in tensors])


def distance(got, expected):
    got, expected = got.detach().cpu().double(), expected.detach().cpu().double()
    return ((got - expected).norm() / expected.norm()).item()


@torch.inference_mode()
def stock_denoised(patcher, sample, noisy, sigma, **extras):
    """What ComfyUI's sampler gets from this MODEL, with none of Graft's code on the way."""
    patcher = dynamic.plain(patcher)
    comfy.model_management.load_models_gpu([patcher], force_full_load=True)
    patcher.pre_run()
    device, (text, own) = patcher.load_device, sample.conditioning
    noisy = noisy.to(device)
    conds = {"positive": comfy.sampler_helpers.convert_cond([[text, {"guidance": 1.0, **own, **extras}]])}
    shapes = patcher.model.latent_shapes = list(sample.streams or [noisy.shape])
    conds = comfy.samplers.process_conds(patcher.model, noisy, conds, device, 0 * noisy, None, 0, shapes)
    sigma = torch.tensor([sigma], device=device)
    options = comfy.utils.deepcopy_list_dict(patcher.model_options)
    (denoised,) = comfy.samplers.calc_cond_batch(patcher.model, [conds["positive"]], noisy, sigma, options)
    patcher.cleanup()
    return denoised.cpu()


@torch.no_grad()
def graft_denoised(context, sample, noisy, sigma):
    noisy = noisy.to(context.device)
    context.denoiser.clean(sample)  # which tells the model the shapes
    conditions = context.denoiser.conditions(sample, noisy, 1.0)
    return context.denoiser.denoise(noisy, torch.tensor([sigma], device=context.device), [conditions]).cpu()


def one_sample(family):
    """A sample, and a noisy latent of its shape."""
    sample = data(family, 1).largest()
    return sample, torch.randn(sample.latent.shape, generator=torch.Generator().manual_seed(3))


def train(patcher, examples, watchers=(), previews=None, text=None, **settings):
    """A whole run, called as ComfyUI calls a node."""
    with torch.inference_mode():
        return loop.train(
            patcher, examples, TrainSettings(**{"steps": 3, "rank": 4, **settings}), watchers, previews, text
        )


def records(base, name="my_lora"):
    return [
        json.loads(line) for line in (base / "output/graft" / name / "metrics.jsonl").read_text("utf-8").splitlines()
    ]


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def adapter_file(patcher, algorithm, seed=0):
    with TrainingContext(patcher, torch.float32) as context:
        context.attach(algorithm, 4, seed)
        stir(context)
        return export(context.adapters, torch.float32)


class SameExperts:
    """Makes a router repeat the choices of the first pass. Its switch is a jump, which no gradient has."""

    def __init__(self):
        self.choices = []

    def again(self):
        topk, calls = torch.topk, itertools.count()

        def choose(scores, *args, **kwargs):
            if (call := next(calls)) == len(self.choices):
                self.choices.append(topk(scores, *args, **kwargs).indices)
            return scores.gather(-1, self.choices[call]), self.choices[call]

        return patch("torch.topk", choose)


def slope_error(context, items, gradient):
    """The worst relative gap to finite differences, along the gradient and along parts of it."""
    parameters, experts = context.parameters(), SameExperts()
    start = torch.nn.utils.parameters_to_vector(parameters).detach().clone()

    def loss_at(offset):
        torch.nn.utils.vector_to_parameters(start + offset.to(start), parameters)
        with torch.no_grad(), experts.again():
            return sum(context.objective.loss([item]).double() for item in items).item()

    errors = []
    loss_at(0 * gradient)
    half = torch.arange(len(gradient)) < len(gradient) // 2
    for part in (gradient, gradient * half, gradient * ~half):
        unit, h = part / part.norm(), 0.005
        near, far = (loss_at(k * h * unit) - loss_at(-k * h * unit) for k in (1, 2))
        errors.append(abs((8 * near - far) / (12 * h) / part.norm().item() - 1))
    loss_at(0 * gradient)
    return max(errors)


def network_calls(context):
    calls = []
    network = context.denoiser.view.diffusion_model
    network.register_forward_hook(lambda _, args, kwargs, out: calls.append((args, kwargs, out)), with_kwargs=True)
    return calls
