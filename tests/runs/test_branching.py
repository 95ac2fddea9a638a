"""Any kept checkpoint goes on as a new run, with the same data and settings or with others."""

import json
import shutil

import comfy.model_management as management
import files
import kit
import practice_kit
import pytest
import torch
from kit import records
from safetensors.torch import load_file, save_file
from text_kit import TextSetup

from graft.adapters import ALGORITHMS
from graft.adapters.settings import AdapterSettings
from graft.storage import unpack
from graft.training.optimizers.settings import OptimizerSettings


@pytest.fixture(scope="module")
def flux():
    return kit.model("flux"), kit.data("flux", 5, mixed=True)


def notes(base, name):
    return " ".join(record["note"] for record in records(base, name) if "note" in record)


def checkpoint(base, name, step):
    return load_file(base / f"output/graft/{name}/checkpoints/{name}_{step:06}.safetensors")


def state(base, name, step):
    return unpack((base / f"output/graft/{name}/resume/{step:06}.safetensors").read_bytes(), 1)


def change_to_the_model(model, tensors):
    """What the stock loader's patches do to the model's output."""
    sample, noisy = kit.one_sample("flux")
    adapted = kit.stock_denoised(kit.apply_adapter(model, tensors), sample, noisy, 0.6)
    return adapted - kit.stock_denoised(model, sample, noisy, 0.6)


def assert_branch_equals_the_unbroken_run(inputs, **settings):
    whole = kit.train(*inputs, steps=6, save_every=1, **settings)
    done = []
    branch = kit.train(*inputs, [done.append], steps=6, branch_from="my_lora:2", **settings)
    assert (branch.run, done, branch.losses) == ("my_lora_2", [3, 4, 5, 6], whole.losses)
    assert kit.same_tensors(load_file(branch.file), load_file(whole.file))


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoRA"], ALGORITHMS))
def test_a_branch_with_nothing_changed_equals_the_unbroken_run_bit_for_bit(algorithm, device):
    inputs = kit.model("flux", device), kit.data("flux", 5, mixed=True)
    optimizer = OptimizerSettings(schedule="cosine", warmup_steps=1)
    adapter = AdapterSettings(dropout=0.1)
    settings = {"algorithm": algorithm, "batch_size": 2, "validation_share": 0.2}
    assert_branch_equals_the_unbroken_run(inputs, optimizer=optimizer, adapter=adapter, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", kit.OPTIMIZERS)
def test_so_it_does_with_each_optimiser(optimizer, flux):
    assert_branch_equals_the_unbroken_run(flux, optimizer=OptimizerSettings(optimizer=optimizer, lora_plus=2))


def test_a_mended_caption_is_offered_a_branch_that_keeps_the_history_and_the_held_out_pictures(folder, base):
    files.write(
        folder, {f"{n}.png": files.unlike_others(n) for n in range(6)} | {f"{n}.txt": f"a cup {n}" for n in range(6)}
    )
    model = practice_kit.parts()[0]
    settings = {"steps": 6, "save_every": 2, "validation_share": 0.3}

    def train(*watchers, **more):
        return kit.train(model, files.encode(files.load(resolution=32)), watchers, **settings | more)

    def held_out(name):
        samples = json.loads((base / "output/graft" / name / "samples.json").read_bytes())["samples"]
        return {picture for _, picture, is_held_out in samples if is_held_out}

    parent = train()
    files.write(folder, {f"{n}.txt": f"a mug {n}" for n in range(6)} | {"new.png": files.unlike_others(9)})
    with pytest.raises(management.InterruptProcessingException):
        train(lambda _: management.interrupt_current_processing())
    (offer,) = (record for record in records(base, "my_lora_2") if "restarted" in record)
    assert (offer["step"], offer["restarted"]["run"], offer["restarted"]["step"]) == (0, "my_lora", 4)
    assert "set `branch_from` to my_lora:4" in notes(base, "my_lora_2")

    branch = train(branch_from="my_lora:4")
    assert (branch.run, branch.file.name) == ("my_lora_3", "my_lora_3.safetensors")
    assert branch.losses[:4] == parent.losses[:4]
    assert branch.losses[4:] != parent.losses[4:]
    assert kit.same_tensors(checkpoint(base, "my_lora_3", 4), checkpoint(base, "my_lora", 4))
    assert held_out("my_lora_3") >= held_out("my_lora") != set()
    assert "from step 4 of my_lora. Changed: the pictures, their captions" in notes(base, "my_lora_3")


def test_a_branch_goes_on_after_its_parent_is_deleted_but_not_after_it_is_replaced(flux, base):
    whole = kit.train(*flux, name="whole", steps=6)
    kit.train(*flux, name="parent", steps=2)
    kit.train(*flux, steps=4, branch_from="parent:2")
    shutil.rmtree(base / "output/graft/parent")
    (base / "output/loras/parent.safetensors").unlink()

    continued = kit.train(*flux, steps=6, branch_from="parent:2")
    assert (continued.run, continued.losses) == ("my_lora", whole.losses)
    assert kit.same_tensors(continued.tensors, whole.tensors)

    kit.train(*flux, name="parent", steps=2, seed=1)
    assert kit.train(*flux, steps=6, branch_from="parent:2").run == "my_lora_2"


def test_new_rates_and_betas_act_on_the_parents_optimiser_state(flux, base):
    kit.train(*flux, steps=2, optimizer=OptimizerSettings(ema=0))
    changed = OptimizerSettings(momentum=0.9, weight_decay=0.5)
    kit.train(*flux, steps=3, branch_from="my_lora:2", learning_rate=0.003, optimizer=changed)

    (before,), (at_fork,) = (state(base, name, 2)["optimizers"] for name in ("my_lora", "my_lora_2"))
    assert all(kit.same_tensors(at_fork["state"][index], own) for index, own in before["state"].items())
    (group,) = state(base, "my_lora_2", 3)["optimizers"][0]["param_groups"]
    assert (group["lr"], group["betas"][0], group["weight_decay"]) == (0.003, 0.9, 0.5)
    assert kit.same_tensors(checkpoint(base, "my_lora_2", 2), checkpoint(base, "my_lora", 2))  # the new average's start


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoRA", "DoRA"], ALGORITHMS))
def test_another_optimiser_and_alpha_go_on_from_the_checkpoints_own_change(algorithm, flux, base):
    settings = {"algorithm": algorithm, "learning_rate": 0.02}
    kit.train(*flux, steps=2, **settings)
    others = {"optimizer": OptimizerSettings(optimizer="Adafactor"), "adapter": AdapterSettings(alpha=1)}
    kit.train(*flux, steps=3, branch_from="my_lora:2", **settings, **others)

    parents, own = (change_to_the_model(flux[0], checkpoint(base, name, 2)) for name in ("my_lora", "my_lora_2"))
    assert kit.distance(own, parents) < 1e-3
    assert "The optimiser starts afresh" in notes(base, "my_lora_2")


def dense_changes(tensors):
    layers = [key.removesuffix(".alpha") for key in tensors if key.endswith(".alpha")]
    factors = {layer: (tensors[f"{layer}.lora_up.weight"], tensors[f"{layer}.lora_down.weight"]) for layer in layers}
    return {layer: up @ down * tensors[f"{layer}.alpha"] / len(down) for layer, (up, down) in factors.items()}


def test_a_lora_can_gain_rank_and_layers(flux, base):
    kit.train(*flux, steps=2, adapter=AdapterSettings(include="to_q, to_v", ranks="to_v=2"))
    kit.train(*flux, steps=3, branch_from="my_lora:2", rank=8)

    parents, own = (dense_changes(checkpoint(base, name, 2)) for name in ("my_lora", "my_lora_2"))
    assert own.keys() > parents.keys()
    for layer, change in own.items():
        torch.testing.assert_close(change, parents.get(layer, 0 * change), rtol=1e-5, atol=1e-9)
    assert f"{len(own) - len(parents)} layers are new." in notes(base, "my_lora_2")
    later = checkpoint(base, "my_lora_2", 3)
    assert all(tensor.any(dim=0).all() for key, tensor in later.items() if "lora_up" in key)  # every new rank learns


def test_a_lora_can_lose_rank_and_layers_and_says_what_that_costs(flux, base):
    kit.train(*flux, steps=2)
    kit.train(*flux, steps=3, branch_from="my_lora:2", rank=2, adapter=AdapterSettings(layers="attention"))

    parents, own = (dense_changes(checkpoint(base, name, 2)) for name in ("my_lora", "my_lora_2"))
    for layer, change in own.items():
        rows = change.any(dim=1)  # of a single block's `linear1`, only those of q, k and v
        parts = len(checkpoint(base, "my_lora_2", 2)[f"{layer}.lora_down.weight"]) // 2
        for own_rows, parents_rows in zip(change[rows].chunk(parts), parents[layer][rows].chunk(parts), strict=True):
            u, values, vh = torch.linalg.svd(parents_rows.double(), full_matrices=False)
            assert kit.distance(own_rows, u[:, :2] * values[:2] @ vh[:2]) < 1e-3
    whole = [layer for layer, change in own.items() if change.any(dim=1).all()]
    assert f"{len(parents) - len(whole)} of the checkpoint's layers are left out" in notes(base, "my_lora_2")
    assert "Where the rank is lower" in notes(base, "my_lora_2")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"branch_from": "my_lora"}, "Choose a checkpoint, or type a run and a step"),
        ({"branch_from": "../graft/my_lora:2"}, "names the run '../graft/my_lora', which does not exist"),
        ({"branch_from": "my_lora:1"}, "names step 1 of my_lora, whose checkpoints are: 2"),
        ({"branch_from": "my_lora:2", "steps": 2}, "starts at step 2, and the run ends at step 2. Raise `steps`"),
        ({"branch_from": "my_lora:2", "algorithm": "LoKr"}, "cannot go on from step 2 of my_lora.*another algorithm"),
    ],
)
def test_a_branch_that_cannot_be_is_refused_and_leaves_no_folder(settings, message, flux, base):
    kit.train(*flux, steps=2)
    with pytest.raises(ValueError, match=message):
        kit.train(*flux, **settings)
    assert [path.name for path in base.glob("output/graft/[!.]*")] == ["my_lora"]


def test_another_kind_of_model_is_neither_offered_a_branch_nor_given_one(flux, base):
    kit.train(*flux, steps=2)
    wan = kit.model("wan21"), kit.data("wan21")
    kit.train(*wan)
    assert not any("restarted" in record for record in records(base, "my_lora_2"))
    with pytest.raises(ValueError, match="none of its layers is trained now"):
        kit.train(*wan, branch_from="my_lora:2")


def test_a_branch_scores_the_model_alone_on_its_own_validation_data(flux, base):
    kit.train(*flux, name="alone", steps=1, validation_share=0.4)
    kit.train(*flux, steps=2, learning_rate=0.02)
    kit.train(*flux, branch_from="my_lora:2", validation_share=0.4)
    (baseline,) = (record["baseline"] for record in records(base, "my_lora_2") if "baseline" in record)
    assert "trained on pictures that are now held out" in notes(base, "my_lora_2")
    assert baseline == pytest.approx(next(r["validation"] for r in records(base, "alone") if "validation" in r))


def test_a_text_adapter_and_a_token_branch_exactly_and_also_from_their_files(base):
    setup = TextSetup()
    text = setup.text()
    whole = setup.train(text, steps=3, save_every=1, learning_rate=0.01)
    branch = setup.train(text, steps=3, learning_rate=0.01, branch_from="my_lora:2")
    assert kit.same_tensors(branch.tensors, whole.tensors)
    assert kit.same_tensors(branch.embedding.tensors, whole.embedding.tensors)

    shutil.rmtree(base / "output/graft/my_lora/resume")
    setup.train(text, name="freed", steps=3, branch_from="my_lora:2")
    for kind in ("checkpoints", "embeddings"):
        parents, own = (
            load_file(base / f"output/graft/{n}/{kind}/{n}_000002.safetensors") for n in ("my_lora", "freed")
        )
        torch.testing.assert_close(own, parents)

    setup.train(None, name="no text", steps=3, branch_from="my_lora:2")
    assert "tensors have no place in this run, and are left out. The checkpoint's token is left out" in notes(
        base, "no text"
    )


@pytest.mark.slow
def test_a_branch_of_a_branch_of_a_run_in_epochs_on_a_continued_file_is_still_exact(flux, loras, base):
    save_file(kit.adapter_file(flux[0], "LoHa"), loras / "theirs.safetensors")
    adapter = AdapterSettings(continue_from="theirs.safetensors")
    settings = {"adapter": adapter, "optimizer": OptimizerSettings(epochs=1, schedule="linear"), "save_every": 1}
    forks = "", "my_lora:1", "my_lora_2:3"
    whole, _, grandchild = (kit.train(*flux, branch_from=fork, **settings) for fork in forks)
    assert (grandchild.run, grandchild.steps, grandchild.losses) == ("my_lora_3", 5, whole.losses)
    assert kit.same_tensors(grandchild.tensors, whole.tensors)
    assert [record["step"] for record in records(base, "my_lora_3") if "branched_from" in record] == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_convolutions_go_on_from_a_16_bit_checkpoint(algorithm, base):
    sd15 = kit.model("sd15"), kit.data("sd15")
    settings = {"algorithm": algorithm, "adapter": AdapterSettings(conv_rank=2, alpha=2, file_dtype="bf16")}
    kit.train(*sd15, steps=1, **settings)
    shutil.rmtree(base / "output/graft/my_lora/resume")
    kit.train(*sd15, steps=2, branch_from="my_lora:1", **settings)
    torch.testing.assert_close(checkpoint(base, "my_lora_2", 1), checkpoint(base, "my_lora", 1))


def test_no_branch_is_offered_that_would_be_refused(flux, loras, base):
    save_file(kit.adapter_file(flux[0], "LoHa"), loras / "theirs.safetensors")
    changes = {
        "it splits that layer differently": AdapterSettings(layers="attention"),
        "A run starts from one place": AdapterSettings(continue_from="theirs.safetensors"),
    }
    kit.train(*flux, steps=1, algorithm="LoHa")
    for message, adapter in changes.items():
        run = kit.train(*flux, steps=2, algorithm="LoHa", adapter=adapter).run
        assert not any("restarted" in record for record in records(base, run))
        with pytest.raises(ValueError, match=message):
            kit.train(*flux, algorithm="LoHa", adapter=adapter, branch_from="my_lora:1")
