"""Whatever a sample gives a model changes the adapter, or is refused or named."""

import dataclasses
import gc
import re
import weakref

import comfy.nested_tensor
import comfy.supported_models
import comfy.utils
import encoders
import kit
import practice_kit
import pytest
import torch
import zoo
from comfy_extras.nodes_lt import LTXVImgToVideoInplace
from files import counting, encode, load, picture, samples, write
from models import moving, pixels, tone, write_media
from PIL import Image
from setups import SETUPS

from graft.dataset.released.changes import describe_changes
from graft.host.conditioning.table import NEED_THEIR_OWN_NODES, WORKFLOWS
from graft.nodes.datasets import DatasetFromLatents
from graft.sampling.inputs import PreviewInputs
from graft.sampling.settings import PreviewSettings
from graft.sampling.sources import Sockets


def clip_folder(folder, frames=9, sound=None, **options):
    write_media(folder / "a.mkv", moving(frames), 24, sound)
    return load(write(folder, {"a.txt": "a cup of coffee"}), fps=24, **options)


def from_latents(latent, conditioning, **inputs):
    with torch.inference_mode():
        return DatasetFromLatents.execute([latent], [conditioning], ["train"], **inputs)[0]


def notes(base):
    return " ".join(record.get("summary", "") for record in kit.records(base))


def trained(setup, dataset, model=None, **encoding):
    data = encode(dataset, **SETUPS[setup].encoders() | encoding)
    return kit.train(model or SETUPS[setup].model(), data, steps=2, name="my_lora").tensors


# Image-to-video.


def test_an_image_to_video_model_gets_its_first_frame_with_no_switch(base, folder):
    write(folder, {"still.png": 0})
    trained("Wan 2.2 I2V", clip_folder(folder))
    assert "Besides the caption, the model gets: first frame." in notes(base)


def test_a_clip_is_encoded_once_and_its_conditioning_is_cached(folder):
    setup = SETUPS["Wan 2.2 I2V"]
    dataset, model = clip_folder(folder), setup.model()
    with counting() as counts:
        first = setup.data(dataset, model)
    assert counts["pictures"] == 2 * 9  # the clip, and the grey clip that holds its first frame
    with counting() as counts:
        again = setup.data(dataset, model)
    assert not counts
    assert again.examples[0].variants[0].visual.key == first.examples[0].variants[0].visual.key


def test_data_does_not_keep_the_text_encoder_in_memory(folder):
    clip = zoo.flux_clip()
    network = weakref.ref(clip.cond_stage_model)
    data = encode(clip_folder(folder), zoo.wan_vae(), clip)
    del clip
    gc.collect()
    assert data.complete
    assert network() is None


def test_wan_2_1_is_not_trained_without_clip_vision(folder):
    with pytest.raises(ValueError, match="Connect Load CLIP Vision"):
        trained("Wan 2.1 I2V", clip_folder(folder), clip_vision=None)


@pytest.mark.parametrize("setup", ["Wan 2.2 5B", "LTXV"])
def test_a_frame_that_is_held_in_the_latent_is_clean_and_has_no_loss(folder, setup):
    model = SETUPS[setup].model()
    data = SETUPS[setup].data(clip_folder(folder, first_frame=True), model)
    with kit.trainable(model) as trainable:
        calls = kit.network_calls(trainable)
        (item,) = kit.batch(trainable, data)
        loss = trainable.objective.loss([item])
        clean = trainable.context.denoiser.clean_latent(item.sample)
    (seen, times, *_), _, output = calls[0]
    assert torch.equal(seen[:, :, 0], clean[:, :, 0])
    assert times.flatten()[0] == 0 < times.flatten()[-1]
    assert loss.item() == pytest.approx((output - (item.noise - clean))[:, :, 1:].square().mean().item(), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"first_frame": True}, "the first frame of set/a.mkv. Turn"), ({"last_frame": True}, "the last frame")],
)
def test_a_frame_is_refused_by_a_model_that_takes_none(folder, options, message):
    with pytest.raises(ValueError, match=f"cannot give WAN21_T2V {message}.*Dataset From Latents"):
        trained("Wan", clip_folder(folder, **options))


def test_a_run_that_the_first_release_gave_no_frame_is_known_by_its_keys(folder):
    setup = SETUPS["Wan 2.2 I2V"]
    dataset = clip_folder(folder)
    as_text_to_video = setup.data(dataset, SETUPS["Wan"].model()).as_released()
    data = setup.data(dataset, setup.model())
    assert data.as_released().examples[0].variants[0].visual == as_text_to_video.examples[0].variants[0].visual
    change = "What the model gets besides the caption, from nothing to first frame: set/a.mkv."
    assert change in describe_changes(data.as_released(), data)


@pytest.mark.slow
def test_cosmos_is_given_its_first_and_last_frame(base, folder):
    trained("Cosmos Predict2", clip_folder(folder, first_frame=True, last_frame=True))
    assert "the model gets: first frame, last frame." in notes(base)


# Sound.


@pytest.mark.parametrize(("setup", "frames"), [("LTX-2", 9), *[pytest.param("MiniMax H3", 22, marks=pytest.mark.slow)]])
def test_a_soundtrack_changes_the_adapter(folder, setup, frames):
    low, high = (trained(setup, clip_folder(folder, frames, tone(frames / 24, hertz))) for hertz in (220, 880))
    assert not kit.same_tensors(low, high)
    ups = {key: tensor for key, tensor in low.items() if "lora_up" in key}
    assert not [key for key, tensor in ups.items() if not tensor.any()]
    assert setup != "LTX-2" or any("audio" in key for key in ups)


@pytest.mark.parametrize(("setup", "frames", "axis"), [("LTX-2", 49, 2), ("MiniMax H3", 39, 3)])
@pytest.mark.parametrize(
    ("rate", "channels"),
    [(48000, 2), *[pytest.param(*case, marks=pytest.mark.slow) for case in [(8000, 1), (44100, 6)]]],
)
def test_sound_is_in_step_with_the_frames(folder, setup, frames, axis, rate, channels):
    """A beep starts after a second. It shows in the latent when it would if the VAE got the sound as it wants it."""
    model, vae = SETUPS[setup].model(), SETUPS[setup].audio_vae()

    def sound(seconds, rate, loudness):
        wave = 0.05 * tone(seconds, 100, rate)[:1]
        wave[:, rate : rate + rate // 4] += loudness * tone(0.25, 1000, rate)[0]
        return wave

    def from_file(loudness):
        write_media(
            folder / "a.mkv", moving(frames, (32, 32)), 24, sound(frames / 24, rate, loudness).repeat(channels, 1), rate
        )
        (sample,) = samples(SETUPS[setup].data(load(fps=24), model)).values()
        return sample.latent.flatten()[sample.streams[0].numel() :].view(sample.streams[1])

    @torch.inference_mode()
    def direct(loudness):
        wave = sound(3, vae.audio_sample_rate, loudness)
        whole_positions = wave.shape[1] // vae.downscale_ratio * vae.downscale_ratio
        return vae.encode(wave[:, :whole_positions].repeat(2, 1).T[None])

    def centre(encoded):
        change = (encoded(1) - encoded(0)).movedim(axis, 0).flatten(1).norm(dim=1)
        energy = change[:length].square()
        return (energy @ torch.arange(float(length)) / energy.sum()).item()

    length = from_file(0).shape[axis]
    assert centre(from_file) == pytest.approx(centre(direct), abs=0.2)  # positions, so under 10 ms
    assert length / (frames / 24) == pytest.approx(25 if setup == "LTX-2" else 40, rel=0.03)


def test_ltx_2_trains_stills_and_silent_clips_without_audio(folder):
    write_media(folder / "loud.mkv", moving(9), 24, tone(9 / 24))
    write_media(folder / "silence.mkv", moving(17, start=9), 24, 0 * tone(17 / 24))
    setup = SETUPS["LTX-2"]
    model = setup.model()
    data = setup.data(clip_folder(write(folder, {"still.png": 0, "loud.txt": "a loud cup"})), model)
    assert [name for name, sample in samples(data).items() if sample.streams] == ["loud.mkv"]
    tensors = kit.train(model, data, steps=4, batch_size=2).tensors
    assert all(tensor.any() for key, tensor in tensors.items() if "lora_up" in key)


@pytest.mark.parametrize("audio_vae", [{}, {"audio_vae": None}], ids=["with its audio VAE", "without"])
def test_h3_trains_stills_and_silent_clips_and_learns_no_silence(folder, audio_vae):
    setup = SETUPS["MiniMax H3"]
    model = setup.model()
    data = setup.data(clip_folder(write(folder, {"still.png": 0}), frames=5), model, **audio_vae)
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        network = trainable.context.denoiser.view.diffusion_model
        gradients = []
        network.register_forward_hook(lambda _, __, output: output[1].register_hook(gradients.append) and None)
        trainable.backward(kit.batch(trainable, data))
    assert len(gradients) == 2
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.slow
def test_h3_trains_from_a_folder_with_first_frames_in_batches(folder):
    for index in range(2):
        write_media(folder / f"{index}.mkv", moving(5, start=30 * index), 24, tone(5 / 24))
    setup = SETUPS["MiniMax H3"]
    data = encode(load(first_frame=True, flip=True), **setup.encoders())
    assert len(kit.train(setup.model(), data, batch_size=2).losses) == 3


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["Wan 2.1 I2V", "Wan 2.2 5B", "LTX-2", "MiniMax H3"])
def test_frames_masks_and_sound_train_on_a_gpu(folder, gpu, setup):
    write(folder, {"a-masklabel.png": picture(50).convert("L")})
    dataset = clip_folder(folder, sound=tone(9 / 24), first_frame=True)
    losses = kit.train(SETUPS[setup].model(gpu.device), encode(dataset, **SETUPS[setup].encoders())).losses
    assert len(losses) == 3


def test_sound_that_is_not_learnt_is_named(base, folder):
    trained("LTX-2", clip_folder(folder, sound=tone(9 / 24)), audio_vae=None)
    assert "The clips' sound is not learnt. For that, connect LTXAV's audio VAE" in notes(base)


def test_sound_is_refused_by_a_model_that_makes_none(folder):
    with pytest.raises(ValueError, match="`audio_vae` is connected to Encode Dataset, but WAN21_T2V makes no sound"):
        trained("Wan", clip_folder(folder, sound=tone(9 / 24)), audio_vae=encoders.ltx_audio_vae())


def test_each_vae_is_refused_in_the_others_place(folder):
    dataset = clip_folder(folder)
    with pytest.raises(ValueError, match="`audio_vae` is a VAE for pictures"):
        encode(dataset, encoders.ltx_vae(), audio_vae=encoders.ltx_vae())
    with pytest.raises(ValueError, match="Both VAEs are for audio"):
        encode(dataset, encoders.ltx_audio_vae(), audio_vae=encoders.ltx_audio_vae())


def songs(folder, lyrics="la la"):
    write_media(folder / "a.wav", sound=tone(1))
    write_media(folder / "b.wav", sound=tone(0.7, 660, 22050)[:1], rate=22050)
    return load(write(folder, {"a.txt": "a hum", "a.lyrics.txt": lyrics, "b.txt": "a whistle"}), flip=True)


def test_a_folder_of_songs_trains_ace_step_with_its_lyrics_and_no_codes(folder):
    first = trained("ACE-Step 1.5", songs(folder))
    with counting() as counts:
        dataset = songs(folder, "na na")
        assert not kit.same_tensors(first, trained("ACE-Step 1.5", dataset))
    assert not counts["pictures"]  # the sound is in the cache
    data = encode(dataset, **SETUPS["ACE-Step 1.5"].encoders())
    assert not any("audio_codes" in sample.conditioning[1] for sample in samples(data).values())


def test_a_folder_of_sounds_trains_stable_audio_which_takes_no_lyrics(base, folder):
    trained("Stable Audio", songs(folder))
    assert "The lyrics are not used: StableAudio takes only a caption." in notes(base)


def test_a_model_for_pictures_is_not_trained_on_sound(folder):
    with pytest.raises(ValueError, match="a VAE for sound, and Graft cannot train Flux on sound alone"):
        trained("Stable Audio", songs(folder), model=kit.model("flux"))


# Controls.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "name"), [("SD1.5 inpainting", "a-masklabel.png"), ("InstructPix2Pix", "control/a.png")]
)
def test_a_unet_gets_its_picture_in_further_channels(folder, setup, name):
    dataset = load(write(folder, {"a.png": 0, "a.txt": "a cup", name: picture(50).convert("L")}))
    model = SETUPS[setup].model()
    data = SETUPS[setup].data(dataset, model)
    assert data.largest().conditioning[1]["concat_latent_image"].shape == data.largest().latent.shape
    assert len(kit.train(model, data).losses) == 3


@pytest.mark.slow
def test_krea_2_learns_from_its_control_pictures(folder):
    write(folder, {"a.png": 0, "a.txt": "a cup of coffee"})
    adapters = [trained("Krea 2", load())]
    for colour in ("red", "blue"):
        write(folder, {"control/a.png": Image.new("RGB", (96, 64), colour)})
        adapters.append(trained("Krea 2", load()))
    assert not any(kit.same_tensors(adapters[index - 1], adapters[index]) for index in range(3))


def test_previews_follow_the_reference_method_of_the_dataset(folder):
    model, clip, vae, _ = practice_kit.parts()
    data = encode(load(write(folder, {"a.png": 0, "control/a.png": 50})), reference_method="index").for_model(model)
    sockets = Sockets(controls=[[pixels(picture(50))]])
    inputs = PreviewInputs(PreviewSettings(prompts="a", width=64, height=64), clip, vae, sockets)
    with torch.inference_mode():
        (scene,) = inputs.following(data).scenes(model)
    assert scene.request.positive[0][1]["reference_latents_method"] == "index"
    assert data.largest().conditioning[1]["reference_latents_method"] == "index"


def test_a_model_is_not_given_controls_through_another_models_text_encoder(folder):
    write(folder, {"a.png": 0, "control/a.png": 50})
    with pytest.raises(ValueError, match="another text encoder than this model's"):
        kit.train(kit.model("krea2"), encode(load(), zoo.wan_vae()))


def test_what_is_connected_and_changes_nothing_is_named(base, folder):
    dataset = load(write(folder, {"a.png": 0}), first_frame=True)
    inputs = {"clip_vision": encoders.clip_vision(), "reference_method": "index"}
    kit.train(practice_kit.parts()[0], encode(dataset, edit_style="Qwen-Image-Edit before 2509", **inputs))
    for name in ("clip_vision", "reference_method", "edit_style", "first_frame"):
        assert f"`{name}` is not used" in notes(base)


def test_a_model_that_needs_more_than_a_caption_is_refused_with_the_way_through(folder):
    data = encode(clip_folder(folder), zoo.wan_vae())
    family = next(name for name, row in zoo.FAMILIES.items() if row.model == "WAN21_Camera")
    with pytest.raises(ValueError, match=r"WAN21_Camera needs more than a caption.*Dataset From Latents"):
        kit.train(kit.model(family), data)


# Latents from other nodes.


def test_references_that_the_model_passes_over_stop_the_run():
    """Krea 2 reads them only with a method."""
    ((text, extras),) = zoo.conditioning("krea2", 0)
    latent, extras = {"samples": zoo.latent("krea2", 0)}, extras | {"reference_latents": [zoo.latent("krea2", 1)]}
    with pytest.raises(ValueError, match="Krea2 ignores the control picture of Latent 1"):
        kit.train(kit.model("krea2"), from_latents(latent, [[text, extras]]))
    kit.train(kit.model("krea2"), from_latents(latent, [[text, extras | {"reference_latents_method": "index"}]]))


def test_a_caption_that_the_model_passes_over_stops_the_run(base):
    model = kit.model("flux")
    with torch.inference_mode():
        model.model.diffusion_model.txt_in.weight.zero_()
        model.model.diffusion_model.vector_in.in_layer.weight.zero_()
    with pytest.raises(ValueError, match="Flux ignores the caption of Latent 1"):
        kit.train(model, kit.data("flux"))
    assert not (base / "output/graft").exists()


def test_a_noise_mask_holds_its_part_of_a_latent():
    with torch.inference_mode():
        plain = {"samples": zoo.latent("ltxv", 0)}
        held = LTXVImgToVideoInplace.execute(encoders.ltx_vae(), pixels(picture(0, (128, 128))), plain, 1)[0]
    data = from_latents(held, zoo.conditioning("ltxv", 0))
    assert data.largest().denoise_mask.mean((0, 1, 3, 4)).tolist() == [0, 1]
    assert data.as_released().largest().denoise_mask is None
    assert len(kit.train(kit.model("ltxv"), data).losses) == 3
    with pytest.raises(ValueError, match="Latent 1 has a noise mask that is nowhere 1"):
        from_latents(plain | {"noise_mask": torch.zeros(1, 4, 4)}, zoo.conditioning("ltxv", 0))


def test_audio_codes_that_were_invented_are_left_out(base):
    ((text, extras),) = zoo.conditioning("ace_step15", 0)
    latent, model = {"samples": zoo.latent("ace_step15", 0)}, kit.model("ace_step15")
    with_codes = kit.train(model, from_latents(latent, [[text, extras | {"audio_codes": [[1, 2, 3, 4]]}]]))
    assert "audio codes are not used" in notes(base)
    assert kit.same_tensors(
        with_codes.tensors, kit.train(model, from_latents(latent, [[text, extras]]), name="b").tensors
    )


# Every family.

TEXT_EXTRAS = {"pooled_output", "text_input_ids", "prefix_keys", "prefix_values"}


def changed_inputs(family, sample):
    """For each kind of input that ComfyUI's nodes give: two values of it."""
    text, extras = sample.conditioning
    first, second = (torch.randn(sample.latent.shape, generator=torch.Generator().manual_seed(seed)) for seed in (1, 2))

    def with_extra(key, *values):
        return [{"conditioning": (text, extras | {key: value})} for value in values]

    other = zoo.conditioning(family, 1)[0]
    others_text = {key: value for key, value in other[1].items() if key in TEXT_EXTRAS}
    yield "caption", [{}, {"conditioning": (other[0], extras | others_text)}]
    if sample.streams:
        is_video = torch.arange(first.shape[-1]) < sample.streams[0].numel()
        yield "sound", [{}, {"latent": torch.where(is_video, sample.latent, first)}]
        return
    yield "control picture", with_extra("reference_latents", [first], [second])
    if "concat_latent_image" in extras:
        own = extras["concat_latent_image"]
        yield "first frame", with_extra("concat_latent_image", own, own.flip(-1))
    else:
        yield "first frame", with_extra("concat_latent_image", first, second)


def as_data(sample):
    samples = sample.latent
    if sample.streams:
        samples = comfy.nested_tensor.NestedTensor(comfy.utils.unpack_latents(samples, sample.streams))
    return from_latents({"samples": samples}, [list(sample.conditioning)])


@pytest.mark.parametrize("family", kit.slow_but(["flux"], zoo.FAMILIES))
def test_each_input_changes_the_adapter_or_is_refused(family):
    model, sample = kit.model(family), kit.data(family, 1).largest()
    for name, changes in changed_inputs(family, sample):
        adapters = []
        try:
            for change in changes:
                data = as_data(dataclasses.replace(sample, **change))
                adapters.append(kit.train(model, data, steps=2, name=name).tensors)
        except (ValueError, RuntimeError) as error:
            assert name not in ("caption", "sound"), error
            assert re.search("Latent 1|Encode reference images", str(error))  # the latter is SenseNova's own
        else:
            assert not kit.same_tensors(*adapters), name


def test_no_model_is_sent_to_dataset_from_latents_to_be_refused_there():
    trainable = {row.model for row in zoo.FAMILIES.values()}
    detected = {config.__name__ for config in comfy.supported_models.models}
    assert NEED_THEIR_OWN_NODES & detected <= trainable


def test_the_table_names_only_families_that_the_newest_comfyui_has():
    if "flux3" not in zoo.FAMILIES:
        pytest.skip("this ComfyUI lacks some")
    named = {family for row in WORKFLOWS for family in row.families} | NEED_THEIR_OWN_NODES
    assert named - {config.__name__ for config in comfy.supported_models.models} == {"Practice"}
