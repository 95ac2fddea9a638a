"""Short ways to set up a training step on a model from the zoo."""

import contextlib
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
from graft.host.encoding.latents import examples_from_latents
from graft.offload.costs import Costs
from graft.offload.plan import Keep, MemoryPlan
from graft.runs.job import prepare_job
from graft.runs.train import train as train_run
from graft.training import optimizers
from graft.training.context import TrainingContext
from graft.training.distributed import DistributedState
from graft.training.loop import Callback
from graft.training.memory import MemoryManager
from graft.training.model import TrainableModel, add_adapters
from graft.training.settings import TrainSettings
from graft.training.trainer import Trainer
from graft.training.tuning import eight_bit

needs_muon = pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs PyTorch 2.9 or later")
OPTIMIZERS = [pytest.param(name, marks=needs_muon if name == "Muon" else []) for name in optimizers.OPTIMIZERS]


def slow(*values):
    """Parameters that only `test --all` runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def slow_cases(*cases):
    """The same, for several parameters at once."""
    return [pytest.param(*case, marks=pytest.mark.slow) for case in cases]


def slow_but(quick, values):
    return [*quick, *slow(*(value for value in values if value not in quick))]


def every_family(test, quick_families=zoo.CORE):
    """Runs a test on each family, loaded for the plain patcher and for dynamic VRAM.

    Among the quick tests, the quick families take those two ways in turn.
    """
    patchers = "plain", "dynamic"
    quick = set(zip(itertools.cycle(patchers), quick_families))
    pairs = itertools.product(patchers, zoo.FAMILIES)
    cases = [pytest.param(*pair, marks=[] if pair in quick else pytest.mark.slow) for pair in pairs]
    parametrize = pytest.mark.parametrize(("patcher", "family"), cases, indirect=["patcher"])
    return pytest.mark.usefixtures("patcher")(parametrize(test))


def every_family_with_four_quick(test):
    """The quick ones are a UNet, and transformers for pictures, video and sound."""
    return every_family(test, ["sd15", "flux", "wan21", "stable_audio"])


def model(family, device="cpu", **options):
    patcher = zoo.build(family, **options)
    patcher.load_device = torch.device(device)
    return patcher


@torch.inference_mode()
def data(family, count=2, mixed=False, role="train"):
    """With `mixed`, sizes and caption lengths differ."""
    latents = [{"samples": zoo.latent(family, i, wide=mixed and i % 2 == 1)} for i in range(count)]
    texts = [zoo.conditioning(family, i, tokens=12 if mixed and i % 3 == 2 else 6) for i in range(count)]
    return Data(tuple(examples_from_latents(latents, texts, role)))


SHAPES = {
    "flux": ({"hidden_size": 128, "num_heads": 8, "depth": 3, "depth_single_blocks": 5}, (16, 24, 24)),
    "wan21": ({"dim": 128, "num_heads": 4, "ffn_dim": 512, "num_layers": 6}, (16, 3, 16, 16)),
    "qwen_image": ({"num_layers": 8, "num_attention_heads": 4}, (16, 1, 28, 28)),
    "sdxl": ({}, (4, 24, 24)),
}


def sized(family, device, count=2):
    """A model whose weights and activations both matter."""
    config, shape = SHAPES[family]
    latents = torch.randn(count, *shape, generator=torch.Generator().manual_seed(0))
    examples = Data(tuple(examples_from_latents([{"samples": latents}], [zoo.conditioning(family, 0)], "train")))
    return model(family, device, **config), examples


@contextlib.contextmanager
def trainable(patcher, dtype=torch.float32, **settings):
    """With no adapter yet. A dtype of None is the one that a run would choose."""
    settings = TrainSettings(**settings)
    with TrainingContext(patcher, settings, dtype=dtype) as context:
        yield TrainableModel(context, settings)


@contextlib.contextmanager
def job(patcher, examples, text=None, **settings):
    """All that a run has before its first step, in fp32."""
    settings = TrainSettings(**settings)
    with TrainingContext(patcher, settings, text and text.clip, torch.float32) as context:
        yield prepare_job(context, examples, settings, None, text, DistributedState())


def attach(trainable, algorithm, rank, seed):
    chosen = {"algorithm": algorithm, "rank": rank, "seed": seed}
    add_adapters(trainable.context, trainable.settings.model_copy(update=chosen))


def trainer(trainable, learning_rate):
    """With no trial step, so that it follows whatever plan the test has given the executor."""
    trainable.settings = trainable.settings.model_copy(update={"learning_rate": learning_rate})
    no_costs = Costs({}, 0, 0, 0, 0, Keep.INPUTS)
    limit, performance = trainable.context.memory_limit, trainable.settings.performance
    memory = MemoryManager(trainable.network.executor, limit, performance, [no_costs], [1])
    return Trainer(trainable, memory, DistributedState())


def as_if_8_bits_were_faster(monkeypatch, share=0.5):
    """Small layers gain no time. Every linear layer of a block with more than a few tokens now takes this share."""
    monkeypatch.setattr(eight_bit, "_SMALLEST_SIDE", 16)
    monkeypatch.setattr(eight_bit, "_HOPELESS", float("inf"))
    monkeypatch.setattr(eight_bit, "_FEWEST_TOKENS", 9)
    monkeypatch.setattr(eight_bit, "time_against_exact", lambda *_: share)


def apply_adapter(patcher, tensors):
    """Through the stock loader."""
    return comfy.sd.load_lora_for_models(patcher, None, tensors, 1, 0)[0]


def batch(trainable, examples, sigma=None):
    items = []
    for index, example in enumerate(examples.examples):
        rng = np.random.default_rng(index)
        item = trainable.objective.noised(
            example.variants[0].sample(example.name, example.variants[0].texts[0]), rng, 1 / len(examples.examples)
        )
        items.append(item if sigma is None else dataclasses.replace(item, sigma=sigma))
    return items


@torch.no_grad()
def stir(trainable, size=0.05):
    """Move every trained value off its start, where half of the gradients are zero."""
    generator = torch.Generator().manual_seed(7)
    for parameter in trainable.parameters():
        parameter += size * torch.randn(parameter.shape, generator=generator).to(parameter.device)


def recompute(trainable, everything):
    trainable.network.executor.follow_memory_plan(
        MemoryPlan(dict.fromkeys(trainable.network.blocks, Keep.INPUTS if everything else Keep.EVERYTHING))
    )


def gradients(trainable, items):
    """The batch's loss, and all gradients as one vector."""
    parameters = trainable.parameters()
    for parameter in parameters:
        parameter.grad = None
    loss = trainable.backward(items)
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
    options["transformer_options"]["sample_sigmas"] = patcher.get_model_object("model_sampling").sigmas.flip(0)
    (denoised,) = comfy.samplers.calc_cond_batch(patcher.model, [conds["positive"]], noisy, sigma, options)
    patcher.cleanup()
    return denoised.cpu()


@torch.no_grad()
def graft_denoised(trainable, sample, noisy, sigma):
    noisy = noisy.to(trainable.context.device)
    trainable.context.denoiser.clean_latent(sample)  # which tells the model the shapes
    conditions = trainable.context.denoiser.conditions(sample, noisy, 1.0)
    return trainable.context.denoiser.denoise(
        noisy, torch.tensor([sigma], device=trainable.context.device), [conditions]
    ).cpu()


def one_sample(family):
    """A sample, and a noisy latent of its shape."""
    sample = data(family, 1).largest()
    shape = (1, 64, 1, 4, 4) if family == "hunyuan_image21_refiner" else sample.latent.shape  # it joins two frames
    return sample, torch.randn(shape, generator=torch.Generator().manual_seed(3))


class Watcher(Callback):
    def __init__(self, function):
        self.function = function

    def on_step(self, trainer, step):
        self.function(step.number)


def train(patcher, examples, watchers=(), previews=None, text=None, distributed=None, callbacks=(), **settings):
    """A whole run, called as ComfyUI calls a node. Each watcher is called with the number of each step."""
    settings = TrainSettings(**{"steps": 3, "rank": 4, **settings})
    callbacks = [*callbacks, *map(Watcher, watchers)]
    with torch.inference_mode():
        return train_run(patcher, examples, settings, previews, text, distributed, callbacks)


def records(base, name="my_lora"):
    return [
        json.loads(line) for line in (base / "output/graft" / name / "metrics.jsonl").read_text("utf-8").splitlines()
    ]


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def adapter_file(patcher, algorithm, seed=0):
    with trainable(patcher) as adapted:
        attach(adapted, algorithm, 4, seed)
        stir(adapted)
        return export(adapted.network.adapters, torch.float32)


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


def slope_error(trainable, items, gradient):
    """The worst relative gap to finite differences, along the gradient and along parts of it."""
    parameters, experts = trainable.parameters(), SameExperts()
    start = torch.nn.utils.parameters_to_vector(parameters).detach().clone()

    def loss_at(offset):
        torch.nn.utils.vector_to_parameters(start + offset.to(start), parameters)
        with torch.no_grad(), experts.again():
            return sum(trainable.objective.loss([item]).double() for item in items).item()

    errors = []
    loss_at(0 * gradient)
    half = torch.arange(len(gradient)) < len(gradient) // 2
    for part in (gradient, gradient * half, gradient * ~half):
        unit, h = part / part.norm(), 0.005
        near, far = (loss_at(k * h * unit) - loss_at(-k * h * unit) for k in (1, 2))
        errors.append(abs((8 * near - far) / (12 * h) / part.norm().item() - 1))
    loss_at(0 * gradient)
    return max(errors)


def network_calls(trainable):
    calls = []
    network = trainable.context.denoiser.view.diffusion_model
    network.register_forward_hook(lambda _, args, kwargs, out: calls.append((args, kwargs, out)), with_kwargs=True)
    return calls
