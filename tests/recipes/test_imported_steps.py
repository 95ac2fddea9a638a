"""The steps of an imported graph, against those worked out here from the recipe and its trainer's formulas.

The reference gets only Graft's random draws, latents and first weights. Its numbers come from the recipe's file.
"""

import ast
import copy
import json
import math
import re
from dataclasses import dataclass, field

import comfy.lora
import files
import kit
import nodes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
import zoo
from diffusers import DDPMScheduler
from executing import Executor
from harness import node
from peers import diffusers_flux, diffusers_flux_loss
from recipe_kit import EXAMPLES, EXTRA_NODES, PRESETS, SAMPLES, from_file, from_keys, with_trainers
from safetensors.torch import load_file
from small_models import SmallModel
from transformers import get_scheduler

from graft.adapters.export import export
from graft.training.objective import Objective
from graft.training.trainer import Trainer

STEPS = 3


class Loader(SmallModel):
    def load(self, family):
        model, clip, vae = super().load(family)
        if family == "flux":  # with heads as wide as diffusers' are
            heads = {"hidden_size": 128, "num_heads": 1, "axes_dim": [16, 56, 56]}
            model = zoo.build("flux", vec_in_dim=zoo.CLIP_WIDTH, depth=1, depth_single_blocks=1, **heads)
        return model, clip, vae


@dataclass
class Run:
    first: dict = field(default_factory=dict)  # the adapters' tensors
    last: dict = field(default_factory=dict)
    batches: list = field(default_factory=list)
    losses: list = field(default_factory=list)
    generators: dict = field(default_factory=dict)  # as they were before each noise was drawn, by its id
    saved: dict = field(default_factory=dict)


def train(path, family, base, monkeypatch, tensors_of, stir):
    """The imported graph, with small models and pictures, for a few steps."""
    files.write(base / "datasets/set", {"a.png": 1, "a.txt": "a red tower", "b.png": 2, "b.txt": "a wave"})
    graph = from_file(path).graph
    graph["model"] = node("SmallModel", family=family)
    for key, slot in {"clip": 1, "vae": 2}.items():
        if graph.pop(key, None):
            graph = json.loads(json.dumps(graph).replace(json.dumps([key, 0]), json.dumps(["model", slot])))
    graph["load"]["inputs"] |= {"folder": "set", "resolution": 64, "more_resolutions": "", "trainer_keys": ""}
    graph["optimizer"]["inputs"]["epochs"] = 0
    graph["adapter"]["inputs"]["file_dtype"] = "fp32"
    graph["train"]["inputs"] |= {"steps": STEPS, "batch_size": 1}
    graph["train"]["inputs"].pop("previews", None)

    run = Run()
    real_step, real_noised = Trainer.step, Objective.noised

    def step(trainer, batch):
        if not run.batches:
            kit.stir(trainer.model, stir)
            run.first = tensors_of(trainer.model)
        run.batches.append(batch)
        run.losses.append(real_step(trainer, batch))
        run.last = tensors_of(trainer.model)
        return run.losses[-1]

    def noised(objective, sample, rng, *others, **options):
        before = copy.deepcopy(rng)
        item = real_noised(objective, sample, rng, *others, **options)
        run.generators[id(item.noise)] = before
        return item

    monkeypatch.setattr(Trainer, "step", step)
    monkeypatch.setattr(Objective, "noised", noised)
    (saved,) = Executor(SmallModel=Loader, **EXTRA_NODES).run(graph)["train"]["text"]
    run.saved = load_file(base / "output" / saved)
    return run


def gaussian(rng, *shape):
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def assert_same_update(got, expected, moved):
    """`moved` is the size of all that the optimiser did, without what a cap on the norms did."""
    assert got.keys() == expected.keys()
    assert kit.flat(got[key] - expected[key].detach() for key in got).norm() < 0.02 * moved


class KohyaReference:
    """sd-scripts on SDXL, for a file of kohya_ss."""

    def __init__(self, preset, first):
        self.preset = preset
        self.is_lokr = preset["LoRA_type"] == "LyCORIS/LoKr"
        self.model, self.clip, _ = SmallModel().load("sdxl")
        self.tensors = {key: value.clone().requires_grad_() for key, value in first.items()}
        self.alphas_cumprod = DDPMScheduler(1000, 0.00085, 0.012, "scaled_linear").alphas_cumprod
        self.layers = self._layers({key.partition(".")[0] for key in first})

        of_text = [tensor for key, tensor in self.tensors.items() if key.startswith("lora_te")]
        of_unet = [tensor for key, tensor in self.tensors.items() if key.startswith("lora_unet")]
        groups = [{"params": of_text, "lr": self.number("text_encoder_lr")}, {"params": of_unet}]
        self.optimizer = self._optimizer(groups)
        self.schedule = self._schedule()

    def number(self, key, default=0.0):
        on_command_line = re.search(rf"{key}=([\d.e-]+)", self.preset["additional_parameters"])
        return float(on_command_line[1] if on_command_line else self.preset.get(key) or default)

    def _layers(self, names):
        """The frozen layer and weight behind each name, which have to be all that kohya would adapt.

        That leaves out CLIP-L's last block, whose output SDXL does not use.
        """
        kinds = {"SpatialTransformer", "CLIPAttention", "CLIPMLP"}
        kinds |= {"ResBlock", "Downsample", "Upsample"} if self.is_lokr else set()
        layers = {}
        for root, keys_of in (
            (self.model.model, comfy.lora.model_lora_keys_unet),
            (self.clip.cond_stage_model, comfy.lora.model_lora_keys_clip),
        ):
            weights = keys_of(root, {})
            found = {name: root.get_submodule(weights[name].removesuffix(".weight")) for name in names & weights.keys()}
            parents = [module for module in root.modules() if type(module).__name__ in kinds]
            children = {child for parent in parents for child in parent.modules()}
            children -= set(self.clip.cond_stage_model.clip_l.transformer.text_model.encoder.layers[-1].modules())
            assert set(found.values()) == {c for c in children if isinstance(c, torch.nn.Linear | torch.nn.Conv2d)}
            # Copies, since the zoo's are inference tensors.
            root.load_state_dict({key: value.clone() for key, value in root.state_dict().items()}, assign=True)
            root.requires_grad_(False)
            layers |= {name: (layer, layer._parameters.pop("weight").detach()) for name, layer in found.items()}
        return layers

    def _optimizer(self, groups):
        pairs = (pair.split("=") for pair in self.preset["optimizer_args"].replace('"', "").split())
        arguments = {key: ast.literal_eval(value) for key, value in pairs}
        name = self.preset["optimizer"]
        library = {"AdamW": "torch.optim", "AdamW8bit": "bitsandbytes.optim", "Prodigy": "prodigyopt"}[name]
        return getattr(pytest.importorskip(library), name)(groups, lr=self.number("unet_lr"), **arguments)

    def _schedule(self):
        if "CosineAnnealingLR" in self.preset["additional_parameters"]:
            ends = self.number("T_max"), self.number("eta_min")
            return torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, *ends)
        return get_scheduler(self.preset["lr_scheduler"], self.optimizer, 0, STEPS)

    def change(self, name):
        if self.is_lokr:  # whose matrices are whole, and so not scaled
            w1, w2 = self.tensors[f"{name}.lokr_w1"], self.tensors[f"{name}.lokr_w2"]
            return torch.kron(w1, w2.flatten(1))
        up, down = self.tensors[f"{name}.lora_up.weight"], self.tensors[f"{name}.lora_down.weight"]
        assert len(down) == self.number("network_dim")
        return up.flatten(1) @ down.flatten(1) * self.number("network_alpha") / self.number("network_dim")

    def noise_and_timestep(self, latent, rng):
        noise = gaussian(rng, *latent.shape)
        first, last = self.number("min_timestep"), self.number("max_timestep", 1000)
        timestep = int(first + rng.random() * (last - first))
        if self.preset["noise_offset_type"] == "Original":
            means = latent.mean((2, 3), keepdim=True).abs()
            offset = self.number("noise_offset") + self.number("adaptive_noise_scale") * means
            return noise + offset * gaussian(rng, 1, 4, 1, 1), timestep
        for level in range(int(self.number("multires_noise_iterations"))):
            ratio = rng.random() * 2 + 2
            size = [max(1, int(side / ratio**level)) for side in latent.shape[2:]]
            coarse = F.interpolate(gaussian(rng, 1, 4, *size), latent.shape[2:], mode="bilinear")
            noise = noise + coarse * self.number("multires_noise_discount") ** level
            if 1 in size:
                break
        return noise / noise.std(), timestep

    def loss(self, sample, rng):
        for name, (layer, frozen) in self.layers.items():
            layer.weight = frozen + self.change(name).view_as(frozen)
        latent = sample.latent * 0.13025
        noise, timestep = self.noise_and_timestep(latent, rng)
        signal = self.alphas_cumprod[timestep]
        noisy = signal.sqrt() * latent + (1 - signal).sqrt() * noise

        text, pooled = self.clip.cond_stage_model.encode_token_weights(self.clip.tokenize(sample.prompt))
        sizes = {"width": 8 * latent.shape[3], "height": 8 * latent.shape[2]}
        vector = self.model.model.encode_adm(**sizes | sample.conditioning[1] | {"pooled_output": pooled})
        predicted = self.model.model.diffusion_model(noisy, torch.tensor([float(timestep)]), text, vector)

        snr = float(signal / (1 - signal))
        weight = min(snr, self.number("min_snr_gamma", math.inf)) / snr
        weight /= math.sqrt(min(snr, 1000)) if self.preset.get("debiased_estimation_loss") else 1
        return F.mse_loss(predicted, noise) * weight

    def step(self, sample, rng):
        """Returns the loss, and how far the optimiser moved."""
        self.optimizer.zero_grad()
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):  # ComfyUI writes in place
            loss = self.loss(sample, rng)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.tensors.values(), self.number("max_grad_norm", 1))
        before = kit.flat(tensor.detach() for tensor in self.tensors.values()).clone()
        self.optimizer.step()
        self.schedule.step()
        return loss.item(), (kit.flat(tensor.detach() for tensor in self.tensors.values()) - before).norm()

    @torch.no_grad()
    def cap_norms(self):
        """Returns how many layers were over the cap."""
        cap = self.number("scale_weight_norms", math.inf)
        over = {name: cap / norm for name in self.layers if (norm := self.change(name).norm()) > cap}
        for key, tensor in self.tensors.items():
            tensor *= over.get(key.partition(".")[0], 1) ** 0.5
        return len(over)


def kohya_tensors(model):
    networks = model.network, model.text_encoder.network
    tensors = {key: value for own in networks for key, value in export(own.adapters, torch.float32).items()}
    return {key: value.detach().clone() for key, value in tensors.items() if not key.endswith("alpha")}


def real(path):
    return pytest.param(path, marks=[with_trainers, pytest.mark.slow], id=path.stem)


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(SAMPLES / "kohya_ss_lora.json", id="LoRA"),
        pytest.param(SAMPLES / "kohya_ss_lokr.json", id="LoKr"),
        real(PRESETS / "SDXL - LoRA AI_Now ADamW v1.0.json"),
        real(PRESETS / "SDXL - LoRA face dogu_cat v1.0.json"),
        real(PRESETS / "SDXL - 1 image LoRA v1.0.json"),
    ],
)
def test_a_file_of_kohya_ss_trains_as_sd_scripts_would(path, base, monkeypatch):
    preset = json.loads(path.read_text("utf-8"))
    if preset["optimizer"] != "AdamW":
        pytest.importorskip({"Prodigy": "prodigyopt", "AdamW8bit": "bitsandbytes"}[preset["optimizer"]])
    run = train(path, "sdxl", base, monkeypatch, kohya_tensors, stir=0.05)

    reference = KohyaReference(preset, run.first)
    losses, moves, capped = [], [], 0
    for (item,) in run.batches:
        loss, moved = reference.step(item.sample, run.generators[id(item.noise)])
        capped += reference.cap_norms()
        losses.append(loss)
        moves.append(moved)
    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert_same_update(run.last, reference.tensors, min(moves))
    assert bool(capped) == bool(preset.get("scale_weight_norms"))
    assert all(torch.equal(run.saved[key], tensor) for key, tensor in run.last.items())  # so there is no EMA


@pytest.mark.slow
def test_clip_skip_acts_alike_whether_or_not_the_text_encoder_trains(base):
    files.write(base / "datasets/set", {"a.png": 1, "a.txt": "a red tower"})

    def first_loss(name, layer, trains_text):
        keys = {"train_data_dir": "set", "resolution": 64, "max_train_steps": 1, "learning_rate": 0.01}
        graph = from_keys(clip_skip=2, output_name=name, network_train_unet_only=not trains_text, **keys).graph
        graph["model"] = node("SmallModel", family="sd15")
        graph["clip_skip"]["inputs"]["stop_at_clip_layer"] = layer
        Executor(SmallModel=SmallModel, CLIPSetLastLayer=nodes.CLIPSetLastLayer).run(graph)
        return next(record["loss"] for record in kit.records(base, name) if record.get("loss"))

    cached, trained = first_loss("a", -1, False), first_loss("b", -1, True)
    assert trained == pytest.approx(cached, rel=1e-4)
    assert first_loss("c", -2, False) != pytest.approx(cached, rel=1e-4)


def diffusers_tensors(model):
    adapters = model.network.adapters
    return {
        f"{adapters.catalogue.diffusers[part].removeprefix('transformer.')}.{key}": tensor.detach().clone()
        for part, adapter in adapters.items()
        for key, tensor in adapter.export().items()
        if key != "alpha"
    }


@pytest.mark.parametrize(
    "path", [pytest.param(SAMPLES / "ai_toolkit.yaml", id="own"), real(EXAMPLES / "train_lora_flux_24gb.yaml")]
)
def test_a_flux_job_trains_as_ai_toolkit_would_on_diffusers_model(path, base, monkeypatch):
    (job,) = yaml.safe_load(path.read_text("utf-8"))["config"]["process"]
    run = train(path, "flux", base, monkeypatch, diffusers_tensors, stir=0)

    ours = Loader().load("flux")[0].model
    weights = {key: value.clone() for key, value in ours.diffusion_model.state_dict().items()}
    model = diffusers_flux(weights, ours.model_config.unet_config, rank=0)
    tensors = {key: value.clone().requires_grad_() for key, value in run.first.items()}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and "transformer_blocks" in name:
            down, up = tensors[f"{name}.lora_down.weight"], tensors[f"{name}.lora_up.weight"]
            assert len(down) == job["network"]["linear"]
            layer.register_forward_hook(lambda _, inputs, output, down=down, up=up: output + inputs[0] @ down.T @ up.T)

    library = "bitsandbytes.optim" if job["train"]["optimizer"] == "adamw8bit" else "torch.optim"
    kind = getattr(pytest.importorskip(library), "AdamW8bit" if "bits" in library else "AdamW")
    optimizer = kind(list(tensors.values()), lr=float(job["train"]["lr"]), eps=1e-6)
    average = {key: value.clone() for key, value in run.first.items()}
    losses = []
    for (item,) in run.batches:
        rng = run.generators[id(item.noise)]
        noise = gaussian(rng, *item.sample.latent.shape)
        sigma = torch.sigmoid(torch.special.ndtri(torch.tensor([rng.random()])))
        text, extras = item.sample.conditioning
        assert text.shape[1] == 512
        clean = (item.sample.latent - 0.1159) * 0.3611
        loss = diffusers_flux_loss(model, clean, noise, sigma, text.clone(), extras["pooled_output"].clone())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(tensors.values(), 1)
        optimizer.step()
        losses.append(loss.item())
        for key, tensor in tensors.items():
            average[key].lerp_(tensor.detach(), 1 - job["train"]["ema_config"]["ema_decay"])

    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert_same_update(run.last, tensors, kit.flat(run.last[key] - run.first[key] for key in tensors).norm())
    # The file has the parts of a fused layer in another form, so one that is not fused stands for all.
    key = "transformer_blocks.0.ff.net.2.lora_up.weight"
    (saved,) = (tensor for name, tensor in run.saved.items() if re.search(r"blocks.0.img_mlp.2.lora_(up|B)", name))
    assert kit.distance(saved, average[key]) < 0.02
