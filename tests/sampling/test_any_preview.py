"""Previews from lists, control pictures and frames, with sound and with a LoRA of their own, against stock nodes."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import av
import encoders
import files
import formats
import kit
import nodes
import numpy as np
import practice_kit
import preview_kit
import pytest
import torch
import zoo
from comfy_extras import (
    nodes_ace,
    nodes_audio,
    nodes_edit_model,
    nodes_lt,
    nodes_lt_audio,
    nodes_minimax_h3,
    nodes_qwen,
    nodes_wan,
)
from PIL import Image
from preview_kit import flat, ksampler, load_lora, parts, picture, previews, text
from safetensors.torch import save_file

from graft.adapters.settings import AdapterSettings
from graft.dataset.data import Data
from graft.dataset.given import Sound
from graft.host.encoding.latents import examples_from_latents
from graft.host.lora.loader import apply
from graft.nodes.preservation import ClassImages
from graft.nodes.runs import CompareCheckpoints
from graft.runs.thumbnails import thumbnail
from graft.sampling.media import Media
from graft.sampling.settings import SamplerSettings
from graft.training.settings import PerformanceSettings, TextSettings
from graft.training.text_encoder import TextTraining

slow = pytest.mark.slow


@pytest.fixture
def rounds(monkeypatch):
    return preview_kit.watch_latents(monkeypatch)


@pytest.fixture
def wan():
    return parts("wan21")


@pytest.fixture
def toadstools():
    model, clip, vae, dataset = practice_kit.parts()
    return model, clip, vae, files.encode(dataset)


def trained(own, chosen, family="wan21", **settings):
    """The MODEL with the saved adapter, after a step that changes much."""
    result = kit.train(own.model, data_of(own, family), previews=chosen, steps=1, learning_rate=0.02, **settings)
    return load_lora(own.model, result.tensors)


@torch.inference_mode()
def data_of(own, family):
    width = text(own, "a")[0][0].shape[-1]
    conditioning = zoo.conditioning(family, 0, width=width)
    if family == "ace_step15":
        conditioning[0][1]["conditioning_lyrics"] = torch.randn(1, 6, width)
    return Data(tuple(examples_from_latents([{"samples": zoo.latent(family, 0)}], [conditioning], "train")))


def assert_same(got, expected):
    assert kit.distance(flat(got), flat(expected)) < 1e-4


def shown(base, name="my_lora"):
    """The last round's captions and files."""
    *_, last = (record for record in kit.records(base, name) if "previews" in record)
    return [(one["prompt"], base / "output/graft" / name / "previews" / one["file"]) for one in last["previews"]]


def notes(base):
    return " ".join(record.get("note", "") for record in kit.records(base))


def video(frames=2, batch=1, side=4):
    return {"samples": torch.zeros(batch, 16, frames, side, side)}


def sides(own):
    return text(own, "a cat"), text(own, "")


# Each gives Preview Settings' inputs, and the KSampler's inputs as ComfyUI's own nodes make them.


def two_references(own):
    conditioning = sides(own)
    for seed in (1, 2):
        latent = nodes.VAEEncode().encode(own.vae, picture(seed))[0]
        conditioning = [nodes_edit_model.ReferenceLatent.execute(side, latent)[0] for side in conditioning]
    return {"controls": [[picture(1)], [picture(2)]]}, (*conditioning, {"samples": torch.zeros(1, 128, 4, 4)})


def qwen_edit(own):
    encode = nodes_qwen.TextEncodeQwenImageEditPlus.execute
    conditioning = [encode(own.clip, prompt, own.vae, picture(1))[0] for prompt in ("a cat", "")]
    return {"controls": [[picture(1)]]}, (*conditioning, nodes.EmptyLatentImage().generate(32, 32)[0])


def wan_first_frame(own):
    made = nodes_wan.WanImageToVideo.execute(*sides(own), own.vae, 32, 32, 5, 1, start_image=picture(1))
    return {"first_frame": picture(1), "frames": 5}, made.args


def wan_both_frames_seen(own):
    vision = encoders.clip_vision()
    first, last = (vision.encode_image(picture(seed), crop=False) for seed in (1, 2))
    node = nodes_wan.WanFirstLastFrameToVideo
    made = node.execute(*sides(own), own.vae, 32, 32, 5, 1, picture(1), picture(2), first, last)
    return {"first_frame": picture(1), "last_frame": picture(2), "clip_vision": vision, "frames": 5}, made.args


def wan_held_frame(own):
    latent = nodes_wan.Wan22ImageToVideoLatent.execute(own.vae, 32, 32, 5, 1, picture(1))[0]
    return {"first_frame": picture(1), "frames": 5}, (*sides(own), latent)


def wan_control_video(own):
    made = nodes_wan.WanVaceToVideo.execute(*sides(own), own.vae, 32, 32, 5, 1, 1.0, picture(1, frames=5))
    return {"control_video": picture(1, frames=5), "frames": 5}, made.args[:3]


def ltx_first_frame(own):
    frame = nodes_lt.LTXVPreprocess.execute(picture(1, 64), 18)[0]
    empty = nodes_lt.EmptyLTXVLatentVideo.execute(64, 64, 9)[0]
    pictures = nodes_lt.LTXVImgToVideoInplace.execute(own.vae, frame, empty, 0.7)[0]
    audio = nodes_lt_audio.LTXVEmptyLatentAudio.execute(9, 25, 1, own.audio_vae)[0]
    latent = nodes_lt.LTXVConcatAVLatent.execute(pictures, audio)[0]
    conditioning = nodes_lt.LTXVConditioning.execute(*sides(own), 25).args
    return {"first_frame": picture(1, 64), "width": 64, "height": 64, "frames": 9}, (*conditioning, latent)


def h3_first_frame(own):
    node = nodes_minimax_h3.MiniMaxH3ImageToVideo
    made = [node.execute(own.clip, own.vae, prompt, 32, 32, 5, picture(1)) for prompt in ("a cat", "")]
    return {"first_frame": picture(1), "frames": 5}, (made[0][0], made[1][0], made[0][1])


def stable_audio(own):
    return {"seconds": 1.5}, (*sides(own), nodes_audio.EmptyLatentAudio.execute(1.5, 1)[0])


def song(own):
    def encode(tags):
        for_codes = {"seed": 0, "cfg_scale": 2.0, "temperature": 0.85, "top_p": 0.9, "top_k": 0, "min_p": 0.0}
        unknown = {"bpm": "N/A", "keyscale": "N/A", "timesignature": 4, "language": "unknown"}
        node = nodes_ace.TextEncodeAceStepAudio15
        return node.execute(own.clip, tags, "la la", duration=2, generate_audio_codes=False, **unknown, **for_codes)[0]

    latent = nodes_ace.EmptyAceStep15LatentAudio.execute(2, 1)[0]
    return {"seconds": 2, "lyrics": "la la"}, (encode("a cat"), encode(""), latent)


@pytest.mark.parametrize(
    ("family", "workflow", "suffix"),
    [
        ("flux2", two_references, ".png"),
        ("wan22_i2v", wan_first_frame, ".webp"),
        ("ltxav", ltx_first_frame, ".mp4"),
        pytest.param("qwen_image", qwen_edit, ".png", marks=slow),
        pytest.param("wan21_i2v", wan_both_frames_seen, ".webp", marks=slow),
        pytest.param("wan22", wan_held_frame, ".webp", marks=slow),
        pytest.param("wan_vace", wan_control_video, ".webp", marks=slow),
        pytest.param("minimax_h3", h3_first_frame, ".mp4", marks=slow),
        pytest.param("stable_audio", stable_audio, ".flac", marks=slow),
        pytest.param("ace_step15", song, ".flac", marks=slow),
    ],
)
def test_a_preview_is_what_the_models_own_workflow_samples(family, workflow, suffix, rounds, base):
    own = parts(family)
    with torch.inference_mode():
        inputs, stock = workflow(own)
    adapted = trained(own, previews(own, **inputs), family)

    before, after = rounds
    assert_same(before[0], ksampler(own.model, *stock))
    assert_same(after[0], ksampler(adapted, *stock))
    assert kit.distance(flat(after[0]), flat(before[0])) > 3e-3
    assert [file.suffix for _, file in shown(base)] == [suffix]
    assert "Previews" not in notes(base)


def test_lists_pair_by_position_with_masks_batches_areas_and_denoise(wan, rounds, base):
    cat, empty = sides(wan)
    early = nodes.ConditioningSetTimestepRange().set_range(text(wan, "a dog"), 0, 0.7)[0]
    corner = nodes.ConditioningSetMask().append(text(wan, "a hat"), picture(3)[..., 0], "default", 0.8)[0]
    noise = torch.randn(2, 16, 1, 4, 6, generator=torch.Generator().manual_seed(0))
    masked = {"samples": noise, "noise_mask": picture(4)[..., 0].round()}
    positives, latents = [cat + early + corner, cat], [video(), masked]

    lists = {"positive_conditioning": positives, "negative_conditioning": [empty], "latent": latents}
    chosen = previews(wan, prompts="", denoise=0.75, sampler="euler_ancestral", **lists)
    adapted = trained(wan, chosen)

    for got, positive, latent in zip(rounds[-1], positives, latents, strict=True):
        assert_same(got, ksampler(adapted, positive, empty, latent, 0.75, "euler_ancestral"))
    assert [caption for caption, _ in shown(base)] == ["Preview 1", "Preview 2 (1)", "Preview 2 (2)"]
    assert Image.open(shown(base)[2][1]).size == (48, 32)


@slow
def test_pictures_pair_with_lines_even_repeated_ones_and_a_latent_gives_their_size(rounds):
    own = parts("wan22_i2v")
    frames = torch.cat([picture(1), picture(2)])
    chosen = previews(own, prompts="a cat\na cat\na dog", first_frame=[frames, picture(3)], latent=video(side=6))
    adapted = trained(own, chosen, "wan22_i2v")
    for got, prompt, seed in zip(rounds[-1], ["a cat", "a cat", "a dog"], [1, 2, 3], strict=True):
        with torch.inference_mode():
            stock = nodes_wan.WanImageToVideo.execute(
                text(own, prompt), text(own, ""), own.vae, 48, 48, 5, 1, picture(seed)
            )
        assert_same(got, ksampler(adapted, *stock.args))


@slow
def test_an_image_to_video_model_is_still_previewed_with_no_frame(rounds):
    own = parts("wan22_i2v")
    adapted = trained(own, previews(own, frames=5), "wan22_i2v")
    assert_same(rounds[-1][0], ksampler(adapted, *sides(own), video()))


@slow
def test_a_model_that_caches_keys_while_sampling_is_previewed(rounds):
    if not hasattr(nodes_qwen, "TextEncodeQwenImage21"):
        pytest.skip("needs a newer ComfyUI")
    own = parts("qwen_image21")
    latent = {"samples": torch.zeros(1, 64, 4, 4)}
    positive, negative = sides(own)
    adapted = trained(own, previews(own, positive_conditioning=[positive], latent=latent), "qwen_image21")
    assert_same(rounds[-1][0], ksampler(adapted, positive, negative, latent))


@slow
def test_a_given_audio_video_latent_plays_at_its_conditionings_rate_without_its_guides(rounds, base):
    own = parts("ltxav")
    with torch.inference_mode():
        conditioning = nodes_lt.LTXVConditioning.execute(*sides(own), 12).args
        empty = nodes_lt.EmptyLTXVLatentVideo.execute(64, 64, 17)[0]
        positive, negative, guided = nodes_lt.LTXVAddGuide.execute(
            *conditioning, own.vae, empty, picture(1), -1, 1
        ).args
        audio = nodes_lt_audio.LTXVEmptyLatentAudio.execute(17, 12, 1, own.audio_vae)[0]
        latent = nodes_lt.LTXVConcatAVLatent.execute(guided, audio)[0]
    chosen = previews(own, positive_conditioning=[positive], negative_conditioning=[negative], latent=latent)
    adapted = trained(own, chosen, "ltxav")

    assert_same(rounds[-1][0], ksampler(adapted, positive, negative, latent))
    with av.open(shown(base)[0][1]) as clip:
        assert (clip.streams.video[0].frames, clip.streams.video[0].average_rate) == (17, 12)
        assert float(clip.streams.audio[0].duration * clip.streams.audio[0].time_base) == pytest.approx(
            17 / 12, abs=0.15
        )


@pytest.mark.parametrize("algorithm", ["LoRA", *kit.slow("OFT", "DoRA")])
def test_a_lora_for_previews_is_load_lora_and_leaves_training_as_it_was(algorithm, wan, rounds, loras, base):
    tensors = preview_kit.lightning_lora(wan.model, loras / "lightning.safetensors")
    chosen = previews(wan, frames=5, lora="lightning.safetensors", lora_strength=0.8, every=1)
    settings = {"algorithm": algorithm, "steps": 2, "learning_rate": 0.02}
    result = kit.train(wan.model, kit.data("wan21"), previews=chosen, **settings)

    adapted = load_lora(wan.model, result.tensors)
    assert_same(rounds[-1][0], ksampler(load_lora(adapted, tensors, 0.8), *sides(wan), video()))
    assert kit.distance(rounds[-1][0], ksampler(adapted, *sides(wan), video())) > 0.03
    assert kit.same_tensors(result.tensors, kit.train(wan.model, kit.data("wan21"), name="plain", **settings).tensors)
    assert "tensors of lightning.safetensors that fit no layer, such as diffusion_model.blocks.0.diff_m" in notes(base)


@slow
def test_a_lora_for_previews_reaches_the_parts_of_a_fused_layer(rounds, loras):
    own = parts("flux2")
    own.model = zoo.build("flux", vec_in_dim=zoo.CLIP_WIDTH)
    own.vae = zoo.taesd(16)
    tensors = preview_kit.lightning_lora(own.model, loras / "lightning.safetensors")
    latent = {"samples": zoo.latent("flux", 0)}
    data = Data(tuple(examples_from_latents([latent], [text(own, "a")], "train")))
    adapter = AdapterSettings(include="to_k")
    result = kit.train(own.model, data, previews=previews(own, lora="lightning.safetensors"), adapter=adapter)
    stock = load_lora(load_lora(own.model, result.tensors), tensors)
    assert_same(rounds[-1][0], ksampler(stock, *sides(own), {"samples": torch.zeros(1, 16, 4, 4)}))


@slow
@pytest.mark.parametrize("name", ["plain fp8", "scaled fp8", "rotated int8", "GGUF"])
def test_a_lora_for_previews_runs_unrounded_on_a_quantised_model(name, rounds, loras):
    model, in_fp32 = formats.load(name)
    tensors = preview_kit.lightning_lora(in_fp32, loras / "lightning.safetensors")
    sample = formats.data().largest()
    conditioning, latent = [sample.conditioning], {"samples": torch.zeros_like(sample.latent)}
    own = SimpleNamespace(clip=preview_kit.t5(), vae=zoo.taesd(16), audio_vae=None)
    lists = {"positive_conditioning": [conditioning], "negative_conditioning": [conditioning], "latent": latent}
    result = kit.train(model, formats.data(), previews=previews(own, lora="lightning.safetensors", **lists), steps=1)
    stock = load_lora(load_lora(in_fp32, result.tensors), tensors)
    assert_same(rounds[-1][0], ksampler(stock, conditioning, conditioning, latent))


@slow
@pytest.mark.parametrize("swapped", [0, 99])
def test_a_lora_for_previews_takes_no_gpu_memory_between_them(swapped, gpu, loras, rounds):
    own = parts("wan21", device=gpu.device)
    preview_kit.lightning_lora(own.model, loras / "lightning.safetensors")

    def held(name, lora):
        sizes = []
        chosen = previews(own, lora=lora, every=1)
        settings = {"name": name, "performance": PerformanceSettings(blocks_to_swap=swapped)}
        kit.train(own.model, kit.data("wan21"), [lambda step: sizes.append(gpu.held())], chosen, **settings)
        return sizes

    assert held("with", "lightning.safetensors") == held("without", "none")
    assert len(rounds) == 8


@slow
def test_a_music_model_is_told_the_length_of_a_given_latent():
    own = parts("ace_step15")
    with torch.inference_mode():
        inputs, (positive, _, latent) = song(own)
        (scene,) = previews(own, lyrics=inputs["lyrics"], latent=latent).scenes(own.model)
    assert torch.equal(scene.request.positive[0][0], positive[0][0])


@slow
def test_previews_show_what_text_settings_train_or_say_that_they_do_not(toadstools, rounds, base):
    model, clip, vae, examples = toadstools
    own = SimpleNamespace(clip=clip, vae=vae, audio_vae=None)
    settings = {"text": TextTraining(TextSettings(adapter_learning_rate=0.02), clip), "steps": 2}
    latent = nodes.EmptyLatentImage().generate(32, 32)[0]

    result = kit.train(model, examples, previews=previews(own), **settings)
    with torch.inference_mode():
        adapted, trained_clip = apply(model, clip, result.tensors)
    assert_same(rounds[-1][0], ksampler(adapted, *sides(SimpleNamespace(clip=trained_clip)), latent))
    assert "Text Settings" not in notes(base)

    positive, negative = sides(own)
    chosen = previews(own, positive_conditioning=[positive], negative_conditioning=[negative])
    kit.train(model, examples, previews=chosen, **settings)
    assert_same(rounds[-1][0], ksampler(adapted, positive, negative, latent))
    assert "do not show what Text Settings train" in notes(base)


def carrying(**extras):
    return {"positive_conditioning": [[[torch.zeros(1, 4, zoo.TEXT), extras]]]}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"prompts": " "}, "at least one prompt"),
        ({"prompts": "a\nb", "latent": [video()] * 3}, "`latent` has 3, `prompts` has 2"),
        ({"seed": [1, 2]}, "`seed` is the same for all previews"),
        ({"denoise": 0.5}, "none is connected"),
        ({"negative": "blur", "negative_conditioning": [[[None, {}]]]}, "takes the place of `negative`"),
        ({"first_frame": picture(1), **carrying()}, "`first_frame` goes with `prompts`"),
        (carrying(control=object()), "carries a ControlNet"),
        (carrying(hooks=object()), "carries hooks"),
        ({"controls": [[picture(1)]]}, "control picture"),
        ({"first_frame": picture(1)}, "first frame"),
        ({"lyrics": "la"}, "lyrics"),
        ({"audio_vae": zoo.wan_vae}, "`audio_vae` is a VAE for pictures"),
        ({"latent": {"samples": torch.ones(1, 4, 4, 4)}}, "`latent` has 4 channels, but this model takes 16"),
        ({"low_noise_lora": "preview_other.safetensors"}, "no `low_noise_model`"),
        ({"lora": "preview_other.safetensors"}, "Nothing in preview_other.safetensors fits"),
        ({"lora": "preview_wide.safetensors"}, "does not fit this model"),
        ({"lora": "preview_rotation.safetensors"}, "must be a plain one"),
    ],
)
def test_a_bad_input_is_named_before_any_training(inputs, message, wan, loras, base):
    key = "diffusion_model.blocks.0.self_attn.q"
    save_file({"lora_unet_elsewhere.diff": torch.ones(1)}, loras / "preview_other.safetensors")
    pair = {f"{key}.lora_down.weight": torch.ones(2, 7), f"{key}.lora_up.weight": torch.ones(7, 2)}
    save_file(pair, loras / "preview_wide.safetensors")
    save_file({f"{key}.oft_blocks": torch.ones(2, 4, 4)}, loras / "preview_rotation.safetensors")
    inputs = {name: value() if callable(value) else value for name, value in inputs.items()}
    with pytest.raises(ValueError, match=message):
        kit.train(wan.model, kit.data("wan21"), previews=previews(wan, **inputs))
    assert not (base / "output/graft").exists()


@slow
def test_a_latent_cannot_replace_one_that_holds_the_first_frame():
    own = parts("wan22")
    chosen = previews(own, first_frame=picture(1), latent={"samples": torch.zeros(1, 48, 2, 2, 2)})
    with torch.inference_mode(), pytest.raises(ValueError, match="which `latent` would replace"):
        chosen.for_model(own.model)


@torch.inference_mode()
def test_an_input_that_changes_nothing_is_named():
    own = parts("flux2")
    idle = {"seconds": 3, "frames": 5, "lora_strength": 2, "reference_method": "index", "clip_vision": object()}
    named = " ".join(previews(own, **idle).for_model(own.model).notes)
    assert all(f"`{name}`" in named for name in idle)


@torch.inference_mode()
def test_the_key_is_the_released_one_and_follows_every_input(wan, loras):
    released = Path(__file__).parents[1] / "released/0.1.0"
    graph = json.loads((released / "workflows/validation_previews.json").read_bytes())
    inputs = next(node["inputs"] for node in graph.values() if node["class_type"] == "GraftPreviewSettings")
    values = SamplerSettings().model_dump() | {k: v for k, v in inputs.items() if not isinstance(v, list)}
    assert previews(wan, **values).for_model(wan.model).key == "ad53725e"

    def key(seed, **inputs):
        preview_kit.lightning_lora(wan.model, loras / "lightning.safetensors", seed)
        return previews(wan, **inputs).for_model(wan.model).key

    lora = {"lora": "lightning.safetensors"}
    keys = [key(0), key(0, **lora), key(1, **lora), key(0, latent=video()), key(0, latent=video(3))]
    assert len(set(keys)) == 5
    assert key(0, every=7) == keys[0]


def test_class_images_has_no_widget_that_is_only_for_previews():
    assert ClassImages.GET_SCHEMA().inputs[-1].id == "scheduler"


def pitch_and_seconds(content):
    with av.open(io.BytesIO(content)) as file:
        rate = file.streams.audio[0].codec_context.sample_rate
        to_mono = av.AudioResampler("flt", "mono", rate)
        pieces = [piece.to_ndarray()[0] for frame in file.decode(audio=0) for piece in to_mono.resample(frame)]
    samples = np.concatenate(pieces)
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples), len(samples) / rate


@pytest.mark.parametrize(("frames", "rate", "channels"), [(24, 24_000, 2), (24, 31_000, 1), (0, 44_100, 2)])
def test_files_and_their_thumbnails_keep_pitch_length_and_frame_rate(frames, rate, channels, tmp_path):
    tone = 0.5 * torch.sin(2 * torch.pi * 440 * torch.arange(rate) / rate).expand(channels, -1)
    file = Media([Image.new("RGB", (400, 51), "red")] * frames, 24, Sound(tone, rate)).file()
    path = tmp_path / f"preview{file.suffix}"
    path.write_bytes(file.content)
    for content, width in ((file.content, 400), (thumbnail(path)[1], 384)):
        assert pitch_and_seconds(content) == pytest.approx((440, 1), rel=0.05)
        with av.open(io.BytesIO(content)) as opened:
            videos = [(video.frames, video.average_rate, video.codec_context.width) for video in opened.streams.video]
        assert videos == ([(24, 24, width)] if frames else [])
    path.unlink()
    assert thumbnail(path)[1] == b""


def test_a_silent_clip_and_its_thumbnail_keep_the_frame_rate(tmp_path):
    path = tmp_path / "preview.webp"
    path.write_bytes(Media([Image.new("RGB", (8, 8), (10 * n, 0, 0)) for n in range(24)], 24).file().content)
    for content in (path.read_bytes(), thumbnail(path)[1]):
        with Image.open(io.BytesIO(content)) as clip:
            milliseconds = 0
            for index in range(clip.n_frames):
                clip.seek(index)
                clip.load()
                milliseconds += clip.info["duration"]
        assert milliseconds == 1000


@slow
@pytest.mark.parametrize(("family", "workflow"), [("ltxav", ltx_first_frame), ("stable_audio", stable_audio)])
def test_compare_checkpoints_samples_the_same_previews_and_keeps_their_files(
    family, workflow, loras, base, monkeypatch
):
    own = parts(family)
    preview_kit.lightning_lora(own.model, loras / "lightning.safetensors")
    with torch.inference_mode():
        chosen = previews(own, lora="lightning.safetensors", **workflow(own)[0])
    rounds = preview_kit.watch_latents(monkeypatch)
    trained(own, chosen, family)

    compared = preview_kit.watch_comparison(monkeypatch)
    with torch.inference_mode():
        output = CompareCheckpoints.execute(own.model, chosen, "my_lora", "all", "1")
    for got, expected in zip(compared, rounds, strict=True):
        assert_same(got[0], expected[0])
    ((row,),) = (comparison["rows"] for comparison in output.ui["comparison"])
    assert [clip["prompt"] for clip in row["previews"]] == ["No adapter", "Step 1"]
    for clip in row["previews"]:
        assert pitch_and_seconds((base / "output/graft/my_lora/previews" / clip["file"]).read_bytes())[1] > 0.2
