"""Every registered algorithm, on every kind of layer, against the stock loader and LyCORIS."""

import re

import comfy.lora
import comfy.ops
import comfy.weight_adapter.lora
import kit
import pytest
import torch
from comfy.model_patcher import ModelPatcher
from safetensors.torch import load_file
from torch import nn

from graft.adapters import ALGORITHMS
from graft.adapters.export import export
from graft.adapters.settings import AdapterSettings
from graft.adapters.targets import Part
from graft.host.view import shallow_copy
from graft.training.network import Network

OPS = comfy.ops.disable_weight_init
# Each layer's constructor arguments, and an input's shape.
LAYERS = {
    "linear": ("Linear", (96, 256), {}, (2, 5, 96)),
    "odd linear": ("Linear", (7, 13), {"bias": False}, (3, 7)),
    "1-D": ("Conv1d", (64, 256, 3), {"padding": 2, "dilation": 2}, (2, 64, 9)),
    "2-D": ("Conv2d", (64, 256, (3, 2)), {"stride": 2, "padding": 1}, (2, 64, 7, 6)),
    "2-D wrapped": ("Conv2d", (16, 24, 3), {"padding": 1, "padding_mode": "circular"}, (1, 16, 5, 5)),
    "3-D": ("Conv3d", (64, 256, (1, 2, 3)), {"stride": (1, 2, 1)}, (2, 64, 3, 4, 5)),
}


class Case:
    """One real ComfyUI layer in a patcher, with an adapter that is far from its start, or that is a file's."""

    def __init__(self, algorithm, kind, rank, device="cpu", file=None, **settings):
        torch.manual_seed(0)
        name, args, kwargs, shape = LAYERS[kind]
        self.plain = getattr(nn, name)(*args, **kwargs).requires_grad_(False)
        root = kit.model("flux").model
        root.diffusion_model = nn.ModuleDict({"layer": getattr(OPS, name)(*args, **kwargs)})
        root.diffusion_model["layer"].load_state_dict(self.plain.state_dict())
        self.patcher = ModelPatcher(root, torch.device(device), torch.device("cpu"))
        network = Network(shallow_copy(self.patcher), self.patcher, torch.device(device), torch.float32, file)
        self.layer, self.adapters = network.layers["layer"], network.adapters
        self.x = torch.randn(shape, requires_grad=True)
        if file:
            file.check_all_was_taken()
            self.adapters.add_from_file(network.continued.entries, file.name)
        else:
            self.adapters.add_new({Part("layer"): rank}, rank, algorithm, AdapterSettings(**settings), 0)
        self.untrained = self.layer(self.x.to(device))
        with torch.no_grad():
            for parameter in self.adapters.named_parameters().values():
                parameter += 0.2 * torch.randn_like(parameter)
        self.output = self.layer(self.x.to(device))
        self.file = export(self.adapters, torch.float32)

    def stock(self, tensors, strength=1):
        """The layer's output once the stock loader has merged a file."""
        key, patcher = "diffusion_model.layer.weight", self.patcher.clone()
        patcher.add_patches(comfy.lora.load_lora(tensors, {"lora_unet_layer": key}), strength)
        weight = patcher.patch_weight_to_device(key, torch.device("cpu"), return_weight=True)
        return torch.func.functional_call(self.plain, {"weight": weight}, self.x)


VALUES = {"alpha": 2.5, "rank_stabilised": True, "factor": 3, "full_matrix": True, "block_size": 8, "constraint": 1e-3}
CHOICES = [
    (algorithm, rank, {name: VALUES[name] for name in names})
    for algorithm, kind in ALGORITHMS.items()
    for own in [sorted(kind.uses & VALUES.keys())]
    for rank, names in [(1, []), (4, []), (128, []), *((4, [name]) for name in own), (4, own)]
]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(("algorithm", "rank", "settings"), CHOICES, ids=str)
def test_the_stock_loader_gives_the_trained_layer(algorithm, kind, rank, settings, device, caplog):
    case = Case(algorithm, kind, rank, device, **settings)
    if (algorithm, kind) == ("BOFT", "odd linear"):  # a butterfly pairs outputs
        assert not case.file
        return
    assert kit.distance(case.untrained, case.plain(case.x)) < 1e-5
    assert kit.distance(case.output, case.untrained) > (0.002 if "constraint" in settings else 0.02)
    expected = case.stock(case.file)
    assert not [record for record in caplog.records if record.levelname != "INFO"]
    assert kit.distance(case.output, expected) < 1e-5
    gradients = [torch.autograd.grad(y.sin().sum(), case.x)[0] for y in (case.output, expected)]
    assert kit.distance(*gradients) < 1e-4


LYCORIS = {"LoRA": "LoConModule", "LoHa": "LohaModule", "LoKr": "LokrModule", "OFT": "DiagOFTModule"}


@pytest.mark.parametrize("rank", [4, 12])  # from 16, LyCORIS has no factored LoKr for these convolutions
@pytest.mark.parametrize("kind", ["linear", "1-D", "2-D", "3-D"])
@pytest.mark.parametrize("algorithm", LYCORIS)
def test_outputs_and_gradients_equal_lycoris(algorithm, kind, rank):
    case = Case(algorithm, kind, rank)
    ours = {key.partition(".")[2]: tensor for key, tensor in case.file.items() if tensor.ndim}
    extra = {"factor": 8, "full_matrix": "lokr_w2" in ours} if algorithm == "LoKr" else {}
    import lycoris.modules  # here, since the tests for a GPU do without it

    theirs = getattr(lycoris.modules, LYCORIS[algorithm])("layer", case.plain, lora_dim=rank, alpha=rank, **extra)
    parameters = dict(theirs.named_parameters())
    assert parameters.keys() == ours.keys()
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(ours[name].view_as(parameter))
    theirs.apply_to()
    expected = case.plain(case.x)
    assert kit.distance(case.output, expected) < 1e-5
    wanted = torch.autograd.grad(expected.sin().sum(), [parameters[name] for name in ours])
    (adapter,) = case.adapters.values()
    by_value = {parameter.sum().item(): parameter for parameter in adapter.parameters()}
    got = torch.autograd.grad(case.output.sin().sum(), [by_value[tensor.sum().item()] for tensor in ours.values()])
    assert kit.distance(kit.flat(got), kit.flat(wanted)) < 1e-4


@pytest.mark.parametrize(("settings", "scale"), [({"alpha": 2}, 0.5), ({"alpha": 2, "rank_stabilised": True}, 1)])
@pytest.mark.parametrize("more", [{}, {"full_matrix": True}])
@pytest.mark.parametrize("algorithm", ["LoRA", "LoHa", "LoKr"])
def test_alpha_scales_the_change(algorithm, more, settings, scale):
    def slope(**chosen):
        case = Case(algorithm, "linear", 4, **more, **chosen)
        case.adapters.add_new({Part("layer"): 4}, 4, algorithm, AdapterSettings(**more, **chosen), 0)
        return torch.autograd.grad(case.layer(case.x).sum(), case.adapters[Part("layer")].up)[0]

    assert kit.distance(slope(**settings), scale * slope()) < 1e-5


@pytest.mark.parametrize("algorithm", ["OFT", "BOFT"])
def test_a_constraint_caps_the_rotation_in_the_file(algorithm):
    blocks = Case(algorithm, "linear", 4, block_size=8, constraint=1e-3).file["lora_unet_layer.oft_blocks"]
    assert blocks.shape[-1] == 8
    assert (blocks - blocks.mT).norm() == pytest.approx(0.256, rel=1e-4)


@pytest.mark.parametrize("kind", LAYERS)
def test_dora_holds_if_the_loader_divides_by_the_norm_of_the_changed_weight_on_either_axis(kind, monkeypatch):
    def as_in_the_paper(scale, weight, change, alpha, *others):
        changed, axis = weight + alpha * change, 0 if len(scale) == len(weight) else 1
        return changed * scale / changed.square().sum([a for a in range(weight.ndim) if a != axis], True).sqrt()

    monkeypatch.setattr(comfy.weight_adapter.lora, "weight_decompose", as_in_the_paper)
    case = Case("DoRA", kind, 4)
    assert kit.distance(case.output, case.stock(case.file)) < 1e-5


def test_strength_is_linear_except_for_rotations_in_any_form_that_the_loader_reads():
    def half(case, tensors):
        plain = case.plain(case.x)
        return ((case.stock(tensors, 0.5) - plain).norm() / (case.stock(tensors) - plain).norm()).item()

    for algorithm in ("LoRA", "LoHa", "LoKr", "DoRA"):
        case = Case(algorithm, "linear", 4)
        assert half(case, case.file) == pytest.approx(0.5, rel=1e-3)
    case, key = Case("OFT", "linear", 4), "lora_unet_layer"
    with_magnitude = case.file | {
        f"{key}.dora_scale": case.plain.weight.norm(dim=1, keepdim=True),
        f"{key}.alpha": torch.tensor(1.0),
    }
    one_stage = case.file | {f"{key}.oft_blocks": case.file[f"{key}.oft_blocks"][None]}
    for tensors in (case.file, with_magnitude, one_stage):
        assert half(case, tensors) == pytest.approx(0.25, rel=1e-3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_higher_rank_holds_more(algorithm):
    sizes = [sum(t.numel() for t in Case(algorithm, "linear", rank).file.values()) for rank in (2, 4, 8, 64)]
    assert sizes == sorted(sizes)
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize("family", ["sd15", "wan21", "stable_audio"])  # with 2-, 3- and 1-D convolutions
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_stock_loader_gives_the_model_as_training_left_it(algorithm, family, device, caplog):
    model, (sample, noisy) = kit.model(family, device), kit.one_sample(family)
    with kit.trainable(model, adapter=AdapterSettings(layers="everything")) as trainable:
        kit.attach(trainable, algorithm, 4, 0)
        assert {len(adapter.layer.shape) for adapter in trainable.network.adapters.values()} > {2}
        trainer = kit.trainer(trainable, 5e-3)
        for _ in range(3):
            trainer.step(kit.batch(trainable, kit.data(family)))
        trained, tensors = (
            kit.graft_denoised(trainable, sample, noisy, 0.6),
            export(trainable.network.adapters, torch.float32),
        )
    assert kit.distance(kit.stock_denoised(kit.apply_adapter(model, tensors), sample, noisy, 0.6), trained) < 1e-4
    assert kit.distance(kit.stock_denoised(model, sample, noisy, 0.6), trained) > 1e-2
    assert not [record for record in caplog.records if record.levelname != "INFO"]


@kit.every_family
def test_the_file_of_a_default_run_loads_whole_and_lowers_the_loss(family, caplog):
    model, examples = kit.model(family), kit.data(family, 1)
    tensors = load_file(kit.train(model, examples, steps=8, learning_rate=3e-3).file)
    assert not [key for key in tensors if re.search("_mod(?!e)|adaLN|embed|refiner", key)]
    caplog.clear()
    adapted = kit.apply_adapter(model, tensors)
    assert not caplog.records
    losses = []
    for patcher in (model, adapted):
        with kit.trainable(patcher) as trainable:
            losses.append(trainable.objective.loss(kit.batch(trainable, examples)).item())
    assert losses[1] < losses[0]
