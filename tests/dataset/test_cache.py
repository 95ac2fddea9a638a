"""The encode cache: exactly what changed is encoded again."""

import gc
import os
import shutil
import time
import tracemalloc
from unittest.mock import Mock

import comfy.sd
import files
import kit
import numpy as np
import practice_kit
import pytest
import torch
from files import counting, encode, load, picture, samples, write
from nodes import CLIPSetLastLayer, CLIPTextEncode

from graft import practice
from graft.dataset import cache
from graft.dataset.cache import Cache
from graft.host import folders
from graft.host.encoding.encoders import Encoders
from graft.host.practice import load as load_practice
from graft.training.loop import Callback


@pytest.fixture
def folder(base):
    """Files old enough for the cache's index to trust their times."""
    folder = write(
        base / "datasets/set", {"a.png": 0, "a.txt": "cat", "b.bmp": 30, "b.txt": "dog", "c.png": picture(60, (32, 32))}
    )
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))
    return folder


def cost(dataset, **inputs):
    with counting() as counts:
        encode(dataset, **inputs)
    return counts["pictures"], counts["texts"]


def entries():
    return sorted(folders.cache().glob("*.safetensors"))


def test_encodings_equal_those_of_the_stock_nodes(folder):
    _, clip, vae, _ = practice_kit.parts()
    found = samples(encode(load()))["b.bmp"]
    with torch.inference_mode():
        torch.testing.assert_close(
            found.latent, vae.encode(torch.from_numpy(np.array(picture(30)))[None] / 255), atol=1e-4, rtol=0
        )
        torch.testing.assert_close(list(found.conditioning), CLIPTextEncode().encode(clip, "dog")[0][0])


def test_brackets_in_a_caption_are_text_and_not_emphasis(folder):
    write(folder, {"a.txt": "miku (vocaloid)", "b.txt": r"miku \(vocaloid\)"})
    found = samples(encode(load()))
    with torch.inference_mode():
        expected = CLIPTextEncode().encode(practice_kit.parts()[1], r"miku \(vocaloid\)")[0][0][0]
    assert all(torch.equal(found[name].conditioning[0], expected) for name in ("a.png", "b.bmp"))


def test_nothing_is_encoded_twice_even_if_the_folder_or_the_models_are_loaded_anew(folder):
    assert cost(load()) == (3, 3)
    assert cost(load(repeats=5)) == (0, 0)
    with torch.inference_mode():
        again = load_practice(practice.WEIGHTS)
    assert cost(load(shutil.copytree(folder, folder.with_name("copy"))), vae=again.vae, clip=again.clip) == (0, 0)
    assert sorted(path.name for path in folder.iterdir()) == ["a.png", "a.txt", "b.bmp", "b.txt", "c.png"]


def test_similar_names_get_their_own_entries(base):
    found = samples(encode(load(write(base / "input/set", {"a.b.jpg": 0, "a.c.jpg": 40, "a.b.png": 80}))))
    assert len({sample.latent.sum().item() for sample in found.values()}) == 3


def test_exactly_what_changed_is_encoded_again(folder):
    cost(load())
    assert cost(load(write(folder, {"a.txt": "cow"}))) == (0, 1)
    write(folder, {"b.bmp": 31})
    os.utime(folder / "b.bmp", (1e9, 1e9))  # the same size and time, as after restoring a backup
    assert cost(load()) == (1, 0)
    assert cost(load(resolution=48)) == (2, 0)  # the small picture keeps its size
    assert cost(load(flip=True)) == (3, 0)
    assert cost(load(trigger="ohwx")) == (0, 3)


@torch.inference_mode()
def test_another_vae_or_text_encoder_or_patch_encodes_its_own_part_again(folder):
    cost(load())
    other = load_practice(practice.WEIGHTS)
    next(other.vae.first_stage_model.parameters()).view(-1)[5] += 1e-3
    assert cost(load(), vae=other.vae) == (3, 0)
    assert cost(load(), clip=CLIPSetLastLayer().set_last_layer(other.clip, -2)[0]) == (0, 3)
    key = "lora_te_text_model_encoder_layers_0_mlp_fc1"
    lora = {f"{key}.lora_down.weight": torch.ones(1, 64), f"{key}.lora_up.weight": torch.ones(128, 1)}
    for strength, expected in [(0.5, 3), (0.6, 3), (0.5, 0)]:
        assert cost(load(), clip=comfy.sd.load_lora_for_models(None, other.clip, lora, 0, strength)[1]) == (0, expected)

    fresh = load_practice(practice.WEIGHTS).clip
    comfy.sd.load_lora_for_models(None, fresh, lora, 0, 1)[1].encode("merges the LoRA into the shared weights")
    assert cost(load(), clip=fresh) == (0, 0)


def test_dropout_and_shuffling_draw_from_cached_text(folder):
    data = encode(load(write(folder, {"a.txt": "red, star, on, navy"}), shuffle_tags=True, caption_dropout=0.25))
    empty, rng = samples(data)["c.png"].conditioning[0], np.random.default_rng(0)
    with counting() as counts:
        texts = [data.examples[0].choose(rng)[1].entry.load()[0] for _ in range(400)]
    assert not counts
    assert 75 < sum(torch.equal(text, empty) for text in texts) < 125
    assert len({text.sum().item() for text in texts}) == 5


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b"", lambda b: bytes(len(b)), lambda b: b[:-1] + bytes([b[-1] ^ 1])]
)
def test_damaged_entries_and_a_damaged_index_are_repaired(folder, damage):
    before = samples(encode(load()))["a.png"]
    time.sleep(0.02)  # past the file system's clock tick
    for path in entries():
        path.write_bytes(damage(path.read_bytes()))
    assert cost(load()) == (3, 3)
    for path in folders.cache().glob("*.json"):
        path.write_bytes(damage(path.read_bytes()))
    assert cost(load()) == (0, 0)
    assert torch.equal(samples(encode(load()))["a.png"].latent, before.latent)


def test_damage_that_leaves_no_trace_outside_is_never_trained_on(folder):
    data = encode(load())
    path = folders.cache() / f"{data.examples[0].variants[0].visual.key}.safetensors"
    status, losses = path.stat(), Cache.losses()
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(RuntimeError, match="damaged or deleted"):
        kit.train(practice_kit.parts()[0], data)
    assert Cache.losses() > losses
    assert cost(load()) == (1, 0)


def delete_the_cache():
    shutil.rmtree(folders.cache())


def trim_from_another_process():
    """That process knows nothing of this one's data."""
    cache._evict(folders.cache(), limit=0, in_use=())


@pytest.mark.parametrize("can_link", [True, False])
@pytest.mark.parametrize("lose", [delete_the_cache, trim_from_another_process])
def test_a_run_goes_on_when_the_cache_is_lost_and_the_next_queue_encodes_again(folder, lose, can_link, monkeypatch):
    if not can_link:
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))  # as on exFAT
    data = encode(load())
    losses = Cache.losses()

    class Lose(Callback):
        def on_start(self, trainer):
            lose()
            assert not entries()

    assert len(kit.train(practice_kit.parts()[0], data, steps=6, callbacks=[Lose()]).losses) == 6
    assert Cache.losses() > losses
    assert cost(load()) == (3, 3)


def test_the_cache_can_be_deleted_while_it_is_being_filled(folder, monkeypatch):
    def encode_and_delete(*arguments, real=Encoders.text):
        delete_the_cache()
        return real(*arguments)

    monkeypatch.setattr(Encoders, "text", encode_and_delete)
    assert len(samples(encode(load()))) == 3


def test_pins_go_with_their_data_or_after_their_process_was_killed(folder):
    shared = folders.cache().with_name("__graft_cache_in_use")
    write(shared, {"killed/entry.safetensors": b"x", "killed.lock": b""})
    data = encode(load())
    assert len(list(shared.glob("*/*"))) == len(entries())
    del data
    gc.collect()
    assert not list(shared.iterdir())


def test_work_done_before_a_kill_is_kept(folder):
    """A kill leaves whole entries, perhaps one half-written temporary file, and no index."""
    encode(load())
    for path in folders.cache().glob("*.json"):
        path.unlink()
    last = entries()[0]
    half = last.rename(last.with_name(".0123456789ab.partial"))
    os.utime(half, (1e9, 1e9))
    assert sum(cost(load())) == 1
    assert not half.exists()


@torch.inference_mode()
def test_a_nan_latent_is_refused_by_file_name_and_not_cached(folder):
    vae = load_practice(practice.WEIGHTS).vae
    next(vae.first_stage_model.parameters()).fill_(torch.nan)
    with pytest.raises(ValueError, match=r"NaN or infinite values for set/c\.png"):
        encode(load(), vae)
    assert not entries()


def test_the_size_limit_drops_old_entries_but_none_in_use(folder, base):
    def dataset(seed):
        return load(write(base / f"input/{seed}", {"a.png": seed}), caption_dropout=0)

    encode(dataset(1))
    alive = encode(dataset(2))
    gc.collect()
    newest = encode(dataset(3), cache_gb=0)
    assert samples(alive).keys() == samples(newest).keys() == {"a.png"}
    assert len(entries()) == 3  # two latents, and the caption that they share
    assert cost(dataset(1)) == (1, 0)


def test_memory_does_not_hold_the_pictures_or_their_encodings(base):
    def held(count):
        dataset = load(write(base / f"input/{count}", {f"{n}.bmp": picture(n, (64, 64)) for n in range(count)}))
        gc.collect()
        tensors = sum(type(thing) is torch.Tensor for thing in gc.get_objects())
        tracemalloc.start()
        data = encode(dataset)
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert len(data.examples) == count
        return kept, sum(type(thing) is torch.Tensor for thing in gc.get_objects()) - tensors

    files.encode(load(write(base / "input/warm", {"a.png": 0})))
    (few, _), (many, tensors) = held(32), held(128)
    assert (many - few) / 96 < 4096  # one picture's pixels are 12,288 bytes
    assert tensors < 5
