"""What reaches the network in training is what reaches it when ComfyUI's own template samples the same sample."""

import dataclasses
import functools
import json
from unittest.mock import patch

import comfy.model_management
import comfy.nested_tensor
import comfy.sample
import comfy.samplers
import comfy.utils
import kit
import pytest
import torch
from comfy.ldm.minimax.model import time_shift_sigma
from files import load, picture, write
from models import moving, pixels, tone, write_media
from PIL import Image
from setups import SETUPS
from stock_templates import Supplies, sampler_inputs

CAPTION = "a cup of coffee, turning"
LYRICS = "[Verse]\nOne more cup"
NOT_INPUTS = {"transformer_options"}  # the sampler's bookkeeping
WIDTH, HEIGHT, FPS = 128, 64, 24
SIZE = WIDTH, HEIGHT


@dataclasses.dataclass(frozen=True)
class Case:
    setup: str
    template: str
    files: str = "picture"  # and what goes with it, in words
    options: dict = dataclasses.field(default_factory=dict)  # of Load Dataset
    encoding: dict = dataclasses.field(default_factory=dict)  # of Encode Dataset
    frames: int = 9
    is_quick: bool = False


FIRST = {"first_frame": True}
BOTH = {"first_frame": True, "last_frame": True}
CASES = [
    Case("Illustrious", "image_sdxl_simple"),
    Case("Anima", "image_anima_base_v1"),
    Case("Z-Image", "image_z_image"),
    Case("Krea 2", "image_krea2_turbo_t2i"),
    Case("Krea 2", "image_krea2_turbo_int8_image_style_reference", "picture, control"),
    Case("Flux Kontext", "flux_kontext_dev_basic", "picture, control"),
    Case("Flux Fill", "flux_fill_inpaint_example", "picture, mask", is_quick=True),
    Case("Flux Canny", "flux_canny_model_example", "picture, control"),
    Case("Flux.2 klein", "image_flux2_klein_text_to_image"),
    Case("Flux.2 klein", "image_flux2_klein_image_edit_4b_base", "picture, control"),
    Case("Flux 3 klein", "image_flux3_klein_t2i"),
    Case("Flux 3 klein", "image_flux3_klein_image_edit", "picture, control"),
    Case("Qwen-Image", "image_qwen_image"),
    Case("Qwen-Image", "image_qwen_image_edit", "picture, control", {}, {"edit_style": "Qwen-Image-Edit before 2509"}),
    Case("Qwen-Image", "image_qwen_image_edit_2509", "picture, control"),
    Case(
        "Qwen-Image", "image_qwen_image_edit_2511", "picture, control", {}, {"reference_method": "index_timestep_zero"}
    ),
    Case("Qwen-Image 2.1", "image_qwen_image_2_1_t2i"),
    Case("Qwen-Image 2.1", "image_qwen_image_2_1_image_edit", "picture, control"),
    Case("Wan", "video_wan2_2_14B_t2v", "clip"),
    Case("Wan 2.1 I2V", "image_to_video_wan", "clip"),
    Case("Wan 2.1 FLF", "wan2.1_flf2v_720_f16", "clip"),
    Case("Wan 2.1 Fun Control", "wan2.1_fun_control", "clip, control", FIRST),
    Case("Wan VACE", "video_wan_vace_14B_v2v", "clip, control"),
    Case("Wan 2.2 I2V", "video_wan2_2_14B_i2v", "clip", is_quick=True),
    Case("Wan 2.2 I2V", "video_wan2_2_14B_flf2v", "clip", {"last_frame": True}),
    Case("Wan 2.2 Fun Control", "video_wan2_2_14B_fun_control", "clip, control", FIRST, is_quick=True),
    Case("Wan 2.2 5B", "video_wan2_2_5B_ti2v", "clip", FIRST, is_quick=True),
    Case("Wan 2.2 5B Fun Inpaint", "video_wan2_2_5B_fun_inpaint", "clip", BOTH),
    Case("LTX-2", "video_ltx2_3_t2v", "clip, sound"),
    Case("LTX-2", "video_ltx2_3_i2v", "clip, sound", FIRST, is_quick=True),
    Case("LTX-2", "video_ltx2_3_flf2v", "clip, sound", BOTH, is_quick=True),
    Case("LTX-2", "video_ltx2_3_ic_lora", "clip, sound, control", FIRST),
    Case("MiniMax H3", "video_minimax_h3_t2v", "clip, sound", frames=22),
    Case("MiniMax H3", "video_minimax_h3_i2v", "clip, sound", FIRST, frames=22, is_quick=True),
    Case("MiniMax H3", "video_minimax_h3_r2v", "clip, sound, reference", frames=22),
    Case("ACE-Step", "audio_ace_step_1_t2a_song", "song"),
    Case("ACE-Step 1.5", "audio_ace_step1_5_xl_base", "song", is_quick=True),
    Case("Stable Audio", "audio_stable_audio_example", "song"),
]


def write_sample(case, folder):
    """Writes the files, and returns the same sample as a template's loaders and widgets would give it."""
    frames = moving(case.frames if "clip" in case.files else 1, SIZE)
    seconds = len(frames) / FPS
    supplies = Supplies(**SETUPS[case.setup].encoders(), values={"text": CAPTION, "prompt": CAPTION, "tags": CAPTION})
    supplies.values |= {"width": WIDTH, "height": HEIGHT, "length": len(frames), "frames_number": len(frames)}
    supplies.values |= {"frame_rate": FPS, "negative_prompt": "", "batch_size": 1}
    # The workflow scales these pictures to a size, and draws at that size.
    supplies.values |= {"resolution": 0} if "2.1" in case.setup else {"resolution.megapixels": WIDTH * HEIGHT / 2**20}
    write(folder, {"a.txt": CAPTION})

    if "song" in case.files:
        seconds = 2
        write_media(folder / "a.wav", sound=tone(seconds))
        facts = {"bpm": 90, "keyscale": "D major", "timesignature": "3", "language": "fr", "lyrics": LYRICS}
        write(folder, {"a.json": json.dumps(facts)})
        supplies.values |= facts | {"seconds": seconds, "duration": float(seconds), "generate_audio_codes": False}
        supplies.values |= {"lyrics_strength": 1.0}  # the node's default
    elif "clip" in case.files:
        write_media(folder / "a.mkv", frames, FPS, tone(seconds) if "sound" in case.files else None)
        if "control" in case.files:
            control = moving(len(frames), SIZE, start=50)
            write_media(folder / "control/a.mkv", control, FPS)
            supplies.video = torch.cat([pixels(frame) for frame in control])
        wants_first = case.options.get("first_frame") or "I2V" in case.setup or "FLF" in case.setup
        wants_last = case.options.get("last_frame") or "FLF" in case.setup
        supplies.pictures = [pixels(frames[0])] * bool(wants_first) + [pixels(frames[-1])] * bool(wants_last)
    else:
        write(folder, {"a.png": frames[0]})

    if case.files in ("picture, control", "clip, sound, reference"):
        write(folder, {"control/a.png": picture(100, SIZE)})
        supplies.pictures = [pixels(picture(100, SIZE))]
    if "mask" in case.files:
        mask = Image.new("L", SIZE)
        mask.paste(255, (20, 10, 60, 50))
        write(folder, {"a-masklabel.png": mask})
        supplies.pictures, supplies.mask = [pixels(frames[0])], pixels(mask)
    return supplies, torch.cat([pixels(frame) for frame in frames])


def filled(latent, targets):
    """The template's latent, with the sample wherever the sampler would draw."""
    streams = latent["samples"].unbind() if latent["samples"].is_nested else [latent["samples"]]
    masks = latent.get("noise_mask", torch.ones(1, 1, 1))
    masks = masks.unbind() if masks.is_nested else [masks] * len(streams)
    results = []
    for stream, mask, target in zip(streams, masks, targets, strict=True):
        if "noise_mask" not in latent or stream.ndim < 5:
            results.append(target)
        else:
            whole = torch.cat([target, stream[:, :, target.shape[2] :]], 2)
            results.append(torch.where(comfy.utils.reshape_mask(mask, stream.shape) == 1, whole, stream))
    return results


def as_latent(streams):
    return comfy.nested_tensor.NestedTensor(streams) if len(streams) > 1 else streams[0]


def sampled_call(model, conditioning, streams, noise, noise_mask, sigma):
    """The arguments and the output of the network at the stock sampler's first step."""
    calls = []
    noises = comfy.utils.unpack_latents(noise, [stream.shape for stream in streams])
    noises = [part.view_as(stream) for part, stream in zip(noises, streams, strict=True)]
    if type(model.model).__name__ == "MiniMaxH3" and not hasattr(model.model, "audio_scale"):
        # ComfyUI 0.30 starts both streams from pure noise, and its steps bring the audio to a sigma of its own.
        noises[1] = torch.lerp(streams[1], noises[1], time_shift_sigma(sigma, 12, 3) / sigma)
    positive = [[embedding, extras | {"guidance": 1.0}] for embedding, extras in conditioning]  # as all trainers set it
    network = model.model.diffusion_model
    sampler = comfy.samplers.sampler_object("euler")
    with network.register_forward_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        sigmas = torch.tensor([sigma, 0])
        comfy.sample.sample_custom(
            model,
            as_latent(noises),
            1,
            sampler,
            sigmas,
            positive,
            positive,
            as_latent(streams),
            noise_mask,
            None,
            True,
            0,
        )
    return calls[0]


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key not in NOT_INPUTS and item is not None}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if isinstance(value, int):
        return float(value)
    if isinstance(value, str):
        return torch.tensor(list(value.encode()))
    return comparable(vars(value)) if hasattr(value, "__dict__") and not torch.is_tensor(value) else value


def parameter(case):
    return pytest.param(case, id=case.template, marks=[] if case.is_quick else [pytest.mark.slow])


@pytest.mark.parametrize("case", map(parameter, CASES))
def test_the_network_gets_what_the_template_gives_it(folder, case):
    setup = SETUPS[case.setup]
    model = setup.model()
    with torch.inference_mode():
        supplies, frames = write_sample(case, folder)
        conditioning, latent = sampler_inputs(case.template, supplies)
    data = setup.data(load(fps=FPS, caption_dropout=0, **case.options), model, **case.encoding)

    with kit.trainable(model) as trainable, torch.no_grad():
        calls = kit.network_calls(trainable)
        (item,) = kit.batch(trainable, data)
        trainable.objective.output(item)
    arguments, keywords, output = calls[0]

    with torch.inference_mode():
        sample = item.sample
        targets = comfy.utils.unpack_latents(sample.latent, sample.streams or [sample.latent.shape])
        if "song" not in case.files:  # whose VAE draws random numbers
            targets[0] = supplies.vae.encode(frames)
        streams = filled(latent, targets)
        if "clip" in case.files:
            empty = latent["samples"].unbind() if latent["samples"].is_nested else [latent["samples"]]
            assert [stream.shape for stream in streams] == [stream.shape for stream in empty]
    call = functools.partial(
        sampled_call, model, conditioning, streams, item.noise, latent.get("noise_mask"), item.sigma
    )

    # A sampler runs the first layers of some models once, ahead of the network. In training mode it does not.
    with torch.no_grad(), patch.object(comfy.model_management, "in_training", True):
        stock_arguments, stock_keywords, _ = call()
    torch.testing.assert_close(comparable(arguments), comparable(stock_arguments), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(comparable(keywords), comparable(stock_keywords), atol=1e-4, rtol=1e-4)
    with torch.inference_mode():
        torch.testing.assert_close(output, call()[2], atol=2e-4, rtol=1e-3)
