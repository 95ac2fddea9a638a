"""What LyCORIS's and kohya's recipes need of one layer's adapter, against LyCORIS and the stock loader."""

import copy
from functools import partial

import kit
import pytest
import torch
from lycoris.functional import factorization
from lycoris.modules import DiagOFTModule, LoConModule, LohaModule, LokrModule
from test_adapters import Case

from graft.adapters import ALGORITHMS
from graft.adapters.dropout import rank_and_module_dropout
from graft.adapters.lokr import group_count
from graft.adapters.settings import AdapterSettings
from graft.adapters.targets import Part

MODULES = {"LoRA": LoConModule, "LoHa": LohaModule, "LoKr": LokrModule, "OFT": DiagOFTModule}
# LyCORIS's name for each of Graft's parameters. The two products of its LoHa come in the other order.
NAMES = {
    "LoRA": {"down": "lora_down.weight", "up": "lora_up.weight", "core": "lora_mid.weight"},
    "LoHa": {"up": "hada_w2_a", "b1": "hada_w2_b", "core1": "hada_t2"}
    | {"a2": "hada_w1_a", "b2": "hada_w1_b", "core2": "hada_t1"},
    "LoKr": {"w1": "lokr_w1 lokr_w1_a", "w1_b": "lokr_w1_b", "up": "lokr_w2 lokr_w2_a", "down": "lokr_w2_b"}
    | {"core": "lokr_t2"},
    "OFT": {"up": "oft_blocks"},
}
RECIPES = [
    ("LoRA", "linear", 4, {}),
    ("LoRA", "2-D", 4, {"tucker": True}),
    ("LoHa", "linear", 8, {}),
    ("LoHa", "2-D", 4, {"tucker": True}),
    ("LoKr", "linear", 4, {"factor": 0}),
    ("LoKr", "linear", 8, {"factor": 0}),  # from here, w2 is whole and alpha does not count
    ("LoKr", "2-D", 2, {"factor": 0, "tucker": True, "decompose_both": True}),
    ("LoKr", "2-D", 4, {"factor": 6, "full_matrix": True, "decompose_both": True, "tucker": True}),
    ("OFT", "linear", 8, {}),
    *(
        pytest.param(algorithm, kind, 2, {"tucker": True, "factor": 32}, marks=pytest.mark.slow)
        for algorithm in ("LoRA", "LoHa", "LoKr")
        for kind in ("linear", "1-D", "3-D")
    ),
]


class Pair:
    """Graft's adapter and LyCORIS's on one layer, from the same settings."""

    def __init__(self, algorithm, kind, rank, options, **their_options):
        self.settings = AdapterSettings(alpha=1, lycoris_init=True, **options)
        self.case = Case(algorithm, kind, rank, alpha=1, lycoris_init=True, **options)
        (self.ours,) = self.case.adapters.values()
        self.layer = copy.deepcopy(self.case.plain)
        their_options |= {"use_tucker": self.settings.tucker, "factor": self.settings.factor or -1}
        their_options |= {"decompose_both": self.settings.decompose_both, "full_matrix": self.settings.full_matrix}
        self.new_theirs = partial(MODULES[algorithm], "layer", self.layer, lora_dim=rank, alpha=1, **their_options)
        self.theirs = self.new_theirs()
        self.theirs.apply_to()

        their_names = dict(self.theirs.named_parameters()).keys()
        self.names = {}  # LyCORIS's, by Graft's
        self.trained = {name: value for name, value in self.ours.named_parameters() if value.requires_grad}
        for name in self.trained:
            (self.names[name],) = their_names & NAMES[algorithm][name].split()
        assert set(self.names.values()) == their_names
        self.matched = {name: self.theirs.get_parameter(theirs) for name, theirs in self.names.items()}
        has_core = any(name.startswith("core") for name in self.names)
        self._transposed = {"up", "a2"} if has_core and algorithm != "LoRA" else set()  # as LyCORIS holds them

    def as_theirs(self, name, tensor):
        return (tensor.T if name in self._transposed else tensor).reshape(self.matched[name].shape)

    @torch.no_grad()
    def share_values(self):
        for name, parameter in self.ours.named_parameters():
            if name == "shrinkage":
                self.theirs.scalar.copy_(parameter[0])
            else:
                self.matched[name].copy_(self.as_theirs(name, parameter))

    def changes(self):
        """What each adds to the layer's output."""
        case = self.case
        plain = case.plain(case.x).detach()
        return case.layer(case.x) - plain, self.layer(case.x) - plain


def spread(modules, name):
    return kit.flat(module.get_parameter(name) for module in modules).square().mean().sqrt().item()


@pytest.mark.parametrize(("algorithm", "kind", "rank", "options"), RECIPES, ids=str)
def test_an_adapter_starts_learns_and_is_capped_as_in_lycoris(algorithm, kind, rank, options, caplog):
    pair = Pair(algorithm, kind, rank, options)
    case, adapter_class, generator = pair.case, ALGORITHMS[algorithm], torch.Generator().manual_seed(1)
    starts = [adapter_class.initial_tensors(case.layer, rank, pair.settings, generator) for _ in range(20)]
    our_starts = [adapter_class(case.layer, tensors) for tensors in starts]
    their_starts = [pair.new_theirs() for _ in starts]
    for name, their_name in pair.names.items():
        assert spread(our_starts, name) == pytest.approx(spread(their_starts, their_name), rel=0.15), name

    pair.share_values()
    ours, theirs = pair.changes()
    assert kit.distance(ours, theirs) < 1e-3
    ours.sin().sum().backward()
    theirs.sin().sum().backward()
    for name, parameter in pair.trained.items():
        assert kit.distance(pair.as_theirs(name, parameter.grad), pair.matched[name].grad) < 1e-3, name

    assert kit.distance(case.output, case.stock(case.file)) < 1e-5
    assert not [record for record in caplog.records if record.levelname == "ERROR"]

    _, norm = pair.theirs.apply_max_norm(1e6)
    before = kit.flat(pair.ours.parameters())
    pair.ours.limit_norm(1.01 * norm.item())
    assert torch.equal(kit.flat(pair.ours.parameters()), before)
    pair.ours.limit_norm(0.6 * norm.item())
    pair.theirs.apply_max_norm(0.6 * norm.item())
    capped, their_capped = pair.changes()
    assert kit.distance(capped, their_capped) < 1e-3
    assert kit.distance(capped, ours) > 0.2
    if algorithm != "LoRA":  # which shrinks its factors as kohya's does, where LyCORIS's has a scalar
        for name, parameter in pair.trained.items():
            assert kit.distance(pair.as_theirs(name, parameter), pair.matched[name]) < 1e-5, name


def test_lokr_splits_channels_as_lycoris_does():
    for factor in (0, 1, 4, 6, 8, 16, 48):
        settings = AdapterSettings(factor=factor, lycoris_init=True)
        for channels in (*range(1, 400), 768, 1280, 3072, 10240):
            assert group_count(channels, settings) == factorization(channels, factor or -1)[0]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_cap_leaves_an_untrained_adapter_as_it_is(algorithm):
    case = Case(algorithm, "linear", 4)
    case.adapters.add_new({Part("layer"): 4}, 4, algorithm, AdapterSettings(), 0)
    (adapter,) = case.adapters.values()
    before = kit.flat(adapter.parameters())
    adapter.limit_norm(1e-3)
    assert torch.equal(kit.flat(adapter.parameters()), before)


def test_a_cap_spares_doras_magnitude():
    (adapter,) = Case("DoRA", "2-D", 4, alpha=2, tucker=True).adapters.values()
    magnitude = adapter.export()["dora_scale"]
    adapter.limit_norm(0.01)
    file = adapter.export()
    change = file["lora_up.weight"].flatten(1) @ file["lora_down.weight"].flatten(1) * file["alpha"] / 4
    assert change.norm().item() == pytest.approx(0.01, rel=1e-4)
    assert torch.equal(file["dora_scale"], magnitude)


@pytest.mark.parametrize("kind", kit.slow_but(["2-D"], ["1-D", "3-D"]))
@pytest.mark.parametrize("algorithm", ["DoRA", "LoHa", "LoKr"])
def test_the_stock_loader_reads_a_tucker_adapter_that_starts_in_grafts_way(algorithm, kind):
    case = Case(algorithm, kind, 2, tucker=True, decompose_both=True)
    assert any(".core" in key for key in case.adapters.named_parameters())
    assert kit.distance(case.untrained, case.plain(case.x)) < 1e-5
    assert kit.distance(case.output, case.untrained) > 0.01
    assert kit.distance(case.output, case.stock(case.file)) < 1e-5


@pytest.mark.parametrize(("algorithm", "kind"), [("LoHa", "linear"), ("LoKr", "2-D")])
def test_rank_dropout_leaves_out_outputs_as_in_lycoris(algorithm, kind, monkeypatch):
    pair = Pair(algorithm, kind, 4, {}, rank_dropout=0.3)
    pair.share_values()
    with rank_and_module_dropout([pair.case.adapters], AdapterSettings(rank_dropout=0.3), (0,)):
        mask = pair.ours.rank_mask
        monkeypatch.setattr(torch, "rand", lambda *_, **__: (mask > 0).float())  # LyCORIS's draw
        assert kit.distance(*pair.changes()) < 1e-3
    assert (mask == 0).float().mean().item() == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize("algorithm", ["LoRA", "DoRA"])
def test_rank_dropout_leaves_a_lora_of_fewer_ranks_and_the_same_alpha(algorithm):
    """With half of them left, that is kohya's factor of 1 / (1 - share)."""
    case = Case(algorithm, "linear", 32)
    with rank_and_module_dropout([case.adapters], AdapterSettings(rank_dropout=0.5), (0,)):
        kept = case.adapters[Part("layer")].rank_mask > 0
        output = case.layer(case.x)
    assert 8 < kept.sum() < 24
    up, down = "lora_unet_layer.lora_up.weight", "lora_unet_layer.lora_down.weight"
    smaller = {up: case.file[up][:, kept], down: case.file[down][kept], "lora_unet_layer.alpha": 2.0 * kept.sum()}
    assert kit.distance(output, case.stock(case.file | smaller)) < 1e-5
    assert torch.equal(case.layer(case.x), case.output)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_module_dropout_gives_the_frozen_layer_or_the_whole_adapter(algorithm):
    case = Case(algorithm, "linear", 4)
    dropped = 0
    for step in range(40):
        with rank_and_module_dropout([case.adapters], AdapterSettings(module_dropout=0.25), (0, step)):
            output = case.layer(case.x)
        if not torch.equal(output, case.output):
            assert kit.distance(output, case.plain(case.x)) < 1e-6
            dropped += 1
    assert 4 <= dropped <= 16
