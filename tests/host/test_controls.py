"""Control pictures and masks, from the files to the model."""

import dataclasses

import comfy.sd
import encoders
import kit
import numpy as np
import practice_kit
import pytest
import torch
import zoo
from comfy_extras.nodes_edit_model import ReferenceLatent
from comfy_extras.nodes_qwen import TextEncodeQwenImageEdit, TextEncodeQwenImageEditPlus
from files import encode, load, picture, samples, write
from nodes import CLIPTextEncode, VAEEncode

CONTROLS = [picture(100), picture(50, (48, 80))]


def tensor(image):
    return torch.from_numpy(np.array(image))[None] / 255


def pairs(base, count=2):
    controls = {f"control/a_{n}.png": image for n, image in enumerate(CONTROLS[:count])}
    return load(write(base / "input/set", {"a.png": 0, "a.txt": "make it red", **controls}), caption_dropout=0)


def test_flux_gets_controls_as_reference_latent_nodes_give_them(base):
    model, clip, vae, _ = practice_kit.parts()
    data = encode(pairs(base))
    with torch.inference_mode():
        expected = CLIPTextEncode().encode(clip, "make it red")[0]
        for control in CONTROLS:
            expected = ReferenceLatent.execute(expected, VAEEncode().encode(vae, tensor(control))[0])[0]
    sample = samples(data)["a.png"]
    torch.testing.assert_close(list(sample.conditioning), expected[0])
    stock = kit.stock_denoised(model, dataclasses.replace(sample, conditioning=expected[0]), sample.latent, 0.5)
    with kit.trainable(model, dtype=None) as trainable:
        assert kit.distance(kit.graft_denoised(trainable, sample, sample.latent, 0.5), stock) < 1e-5
    assert len(kit.train(model, data).losses) == 3


@pytest.mark.parametrize(
    ("style", "node", "count"),
    [
        ("automatic", TextEncodeQwenImageEditPlus, 1),
        pytest.param("automatic", TextEncodeQwenImageEditPlus, 2, marks=pytest.mark.slow),
        pytest.param("Qwen-Image-Edit before 2509", TextEncodeQwenImageEdit, 1, marks=pytest.mark.slow),
    ],
)
def test_qwen_image_edit_gets_controls_as_its_own_node_gives_them(base, style, node, count):
    qwen_clip = encoders.qwen_image_clip()
    vae = comfy.sd.VAE({"pixel_space_vae": torch.zeros(1)})  # quick at the megapixel that these nodes encode
    sample = samples(encode(pairs(base, count), vae, qwen_clip, edit_style=style))["a.png"]
    with torch.inference_mode():
        expected = node.execute(qwen_clip, "make it red", vae, *map(tensor, CONTROLS[:count]))[0]
    torch.testing.assert_close(list(sample.conditioning), expected[0])


@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("flux", None),
        ("flux2", None),
        ("flux2", "index_timestep_zero"),
        ("qwen_image", None),
        ("qwen_image", "index_timestep_zero"),
    ],
)
def test_gradients_with_references_are_exact(family, method):
    with kit.trainable(kit.model(family), dtype=None) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        kit.recompute(trainable, True)
        (item,) = kit.batch(trainable, kit.data(family, 1))
        text, extras = item.sample.conditioning
        extras = extras | {"reference_latents": [zoo.latent(family, 5, wide=True)], "reference_latents_method": method}
        items = [dataclasses.replace(item, sample=dataclasses.replace(item.sample, conditioning=(text, extras)))]
        assert kit.slope_error(trainable, items, kit.gradients(trainable, items)[1]) < 1e-3


def test_a_model_that_would_ignore_controls_is_refused(base):
    with pytest.raises(ValueError, match=r"cannot give SD15 the control picture of set/a\.png.*Dataset From Latents"):
        kit.train(kit.model("sd15", context_dim=64), encode(pairs(base)))


@pytest.mark.parametrize("family", ["flux", "wan21"])
def test_a_mask_weighs_the_loss_of_its_own_sample(family):
    mask = torch.zeros(8, 8)
    mask[:, :3] = 0.5
    with kit.trainable(kit.model(family), dtype=None) as trainable:
        calls = kit.network_calls(trainable)
        first, second = kit.batch(trainable, kit.data(family, 2))
        loss = trainable.objective.loss(
            [dataclasses.replace(first, sample=dataclasses.replace(first.sample, mask=mask)), second]
        )
        targets = torch.cat(
            [item.noise - trainable.context.denoiser.clean_latent(item.sample) for item in (first, second)]
        )
    squares = (calls[0][2] - targets).square()
    assert loss.item() == pytest.approx(((squares[0] * mask).mean() + squares[1].mean()).item() / 2, rel=1e-4)
