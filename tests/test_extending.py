"""The manual's examples: each is one file, and works once it is imported."""

import re

import kit
import pytest
import torch
from bootstrap import ROOT
from safetensors.torch import load_file

from graft.adapters import ALGORITHMS
from graft.offload.plan import Keep, MemoryPlan
from graft.runs.callbacks import RUN_CALLBACKS
from graft.runtime.formats.base import FILE_FORMATS
from graft.training.optimizers import OPTIMIZERS
from graft.training.optimizers.settings import OptimizerSettings


@pytest.fixture
def import_example():
    """Imports the example for a folder. Afterwards, the registries are as they were."""
    manual = (ROOT / "docs/extending.md").read_text("utf-8")
    examples = dict(re.findall(r"```python\n# ([\w/]+)/\w+\.py\n(.*?)```", manual, re.DOTALL))

    def run(folder):
        package = "graft." + folder.replace("/", ".")
        exec(examples[folder], {"__name__": f"{package}.example", "__package__": package})  # noqa: S102

    before = [(registry, registry.copy()) for registry in (ALGORITHMS, OPTIMIZERS, FILE_FORMATS, RUN_CALLBACKS)]
    yield run
    for registry, content in before:
        registry.clear()
        (registry.update if isinstance(registry, dict) else registry.extend)(content)


def losses_without_and_with(model, tensors, examples):
    losses = []
    for patcher in (model, kit.apply_adapter(model, tensors)):
        with kit.trainable(patcher) as trainable:
            losses.append(trainable.objective.loss(kit.batch(trainable, examples)).item())
    return losses


def test_the_manuals_example_algorithm_registers_trains_and_loads(import_example):
    model, examples, known = kit.model("flux"), kit.data("flux", 1), set(ALGORITHMS)
    import_example("adapters")
    (name,) = ALGORITHMS.keys() - known
    short, long = (load_file(kit.train(model, examples, algorithm=name, steps=n).file) for n in (1, 20))
    assert all(torch.equal(short[key], long[key]) == ("lora_up" not in key) for key in long)
    losses = losses_without_and_with(model, long, examples)
    assert losses[1] < losses[0]


def test_the_example_optimiser_learns_and_resumes_exactly(import_example):
    model, examples = kit.model("flux"), kit.data("flux", 1)
    import_example("training/optimizers")
    optimizer = OptimizerSettings(optimizer="RAdam")
    whole = kit.train(model, examples, name="whole", steps=8, optimizer=optimizer)
    kit.train(model, examples, steps=3, optimizer=optimizer)
    assert kit.same_tensors(kit.train(model, examples, steps=8, optimizer=optimizer).tensors, whole.tensors)
    before, after = losses_without_and_with(model, whole.tensors, examples)
    assert after < before


def gradient_when_streamed(model):
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "DoRA", 4, 0)
        kit.stir(trainable)
        blocks = trainable.network.blocks
        trainable.network.executor.follow_memory_plan(MemoryPlan(dict.fromkeys(blocks, Keep.INPUTS), frozenset(blocks)))
        return kit.gradients(trainable, kit.batch(trainable, kit.data("flux", 1)))[1]


def test_the_example_weight_format_gives_the_gradients_of_its_dense_values(import_example, gpu):
    quantised, dense = kit.model("flux", gpu.device), kit.model("flux", gpu.device)
    with torch.inference_mode():
        for path, module in quantised.model.named_modules():
            if "_blocks." in path and isinstance(module, torch.nn.Linear):
                module.weight_scale = module.weight.abs().amax(1, keepdim=True) / 127
                codes = (module.weight / module.weight_scale).round().to(torch.int8)
                module.weight = torch.nn.Parameter(codes, requires_grad=False)
                dense.model.get_submodule(path).weight.copy_(codes * module.weight_scale)
    with pytest.raises(ValueError, match="a format that Graft cannot read"):
        gradient_when_streamed(quantised)
    import_example("runtime/formats")
    assert kit.distance(gradient_when_streamed(quantised), gradient_when_streamed(dense)) < 1e-5


def test_the_example_callback_adds_to_the_metrics_at_each_checkpoint(import_example, base):
    import_example("runs/callbacks")
    kit.train(kit.model("flux"), kit.data("flux"), steps=5, save_every=2)
    norms = {record["step"]: record["weight_norm"] for record in kit.records(base) if "weight_norm" in record}
    assert list(norms) == [2, 4]
    assert 0 < norms[2] != norms[4]
