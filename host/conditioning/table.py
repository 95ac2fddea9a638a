"""The table of workflows. A new model is a row, and one without a row is given its prompt and nothing else."""

from dataclasses import replace

from ...dataset.given import EditChoices, Input
from ..protocols import DiffusionModel
from . import sound, text_steps, visual_steps
from .workflow import Workflow

_CONTROLS = frozenset({Input.CONTROLS})
_CONTROL_VIDEO = frozenset({Input.CONTROL_VIDEO})
_FIRST = frozenset({Input.FIRST_FRAME})
_FRAMES = frozenset({Input.FIRST_FRAME, Input.LAST_FRAME})
_MASK = frozenset({Input.MASK})
_SOUND = frozenset({Input.SOUND})
_LYRICS = frozenset({Input.LYRICS})

_WAN = ("WAN21_T2V", "WAN21_I2V", "WAN21_FunControl2V", "WAN22_T2V")


def _wan_has(model: DiffusionModel, latents: int, mask_channels: int) -> bool:
    """Wan's kinds differ in the channels that they take beside the noisy latent."""
    channels = model.latent_format.latent_channels
    return model.model_config.unet_config.get("in_dim") == (1 + latents) * channels + mask_channels


def _is_for_two_frames(model: DiffusionModel) -> bool:
    return _wan_has(model, 1, 4) and "flf_pos_embed_token_number" in model.model_config.unet_config


def _flux_has_a_picture_beside(model: DiffusionModel) -> bool:
    return model.model_config.unet_config["in_channels"] == 2 * model.latent_format.latent_channels


TEXT_ONLY = Workflow("text only")

_REFERENCES = Workflow(
    None,
    ("Flux", "FluxSchnell", "Flux2", "Flux3", "Omnigen2", "Practice"),
    takes=_CONTROLS,
    visual=visual_steps.references,
)
_INSTRUCT = Workflow(
    "InstructPixToPixConditioning",
    ("SD15_instructpix2pix", "SDXL_instructpix2pix"),
    takes=_CONTROLS,
    most_controls=1,
    visual=visual_steps.instruct,
)
_INPAINT = Workflow("InpaintModelConditioning", ("FluxInpaint",), takes=_MASK, visual=visual_steps.inpaint)
_QWEN_EDIT = Workflow(
    "TextEncodeQwenImageEditPlus",
    ("QwenImage",),
    takes=_CONTROLS,
    most_controls=3,
    scales_controls=True,
    text=text_steps.qwen_edit_plus,
    text_sees=_CONTROLS,
    tokenizer="QwenImageTokenizer",
)
_FIRST_QWEN_EDIT = replace(_QWEN_EDIT, key="TextEncodeQwenImageEdit", most_controls=1, text=text_steps.qwen_edit)
_WAN_FRAMES = Workflow(
    "WanImageToVideo",
    _WAN,
    when=lambda model: _wan_has(model, 1, 4),
    takes=_FRAMES,
    takes_unasked=_FIRST,
    visual=visual_steps.wan_frames,
)

# The first row that fits a model is its own.
WORKFLOWS = (
    # Pictures.
    replace(_INSTRUCT, families=("Flux",), when=_flux_has_a_picture_beside),  # Canny and Depth
    _INSTRUCT,
    replace(_INPAINT, families=("SD15", "SD20", "SDXL"), when=lambda model: "masked_image" in model.concat_keys),
    _INPAINT,
    _REFERENCES,
    _QWEN_EDIT,
    replace(_QWEN_EDIT, families=("Krea2",), tokenizer="Krea2Tokenizer", reference_method="index_timestep_zero"),
    Workflow(
        "TextEncodeQwenImage21",
        ("QwenImage21",),
        takes=_CONTROLS,
        text=text_steps.qwen_image_21,
        text_sees=_CONTROLS,
        tokenizer="QwenImage21Tokenizer",
    ),
    # Video.
    replace(_WAN_FRAMES, when=_is_for_two_frames, takes_unasked=_FRAMES),
    _WAN_FRAMES,
    Workflow(
        "WanFunControlToVideo",
        _WAN,
        when=lambda model: _wan_has(model, 2, 0),
        takes=_CONTROL_VIDEO | _FIRST,
        visual=visual_steps.wan_21_control,
    ),
    Workflow(
        "Wan22FunControlToVideo",
        _WAN,
        when=lambda model: _wan_has(model, 2, 4),
        takes=_CONTROL_VIDEO | _FIRST,
        visual=visual_steps.wan_22_control,
    ),
    Workflow("Wan22ImageToVideoLatent", ("WAN22_T2V",), takes=_FIRST, visual=visual_steps.wan_held_frame),
    Workflow("WanVaceToVideo", ("WAN21_Vace",), takes=_CONTROL_VIDEO, visual=visual_steps.wan_vace, always=True),
    Workflow(
        "CosmosPredict2ImageToVideoLatent", ("CosmosI2VPredict2",), takes=_FRAMES, visual=visual_steps.cosmos_frames
    ),
    Workflow("LTXVImgToVideoInplace", ("LTXV",), takes=_FIRST, visual=visual_steps.ltxv),
    # Video with sound.
    Workflow(
        "LTX-2",
        ("LTXAV",),
        takes=_FRAMES | _CONTROL_VIDEO | _SOUND,
        visual=visual_steps.ltx_2,
        empty_audio=sound.ltx_2,
    ),
    Workflow(
        "MiniMaxH3ImageToVideo",
        ("MiniMaxH3",),
        takes=_FRAMES | _CONTROLS | _SOUND,
        exclusive=_CONTROLS,
        most_controls=9,
        text=text_steps.minimax_h3,
        text_sees=_FRAMES | _CONTROLS,
        tokenizer="MiniMaxH3Tokenizer",
        always=True,
        empty_audio=sound.minimax_h3,
    ),
    # Sound alone.
    Workflow("Stable Audio", ("StableAudio", "StableAudio3"), empty_audio=sound.stable_audio, is_audio_only=True),
    Workflow(
        "TextEncodeAceStepAudio",
        ("ACEStep",),
        takes=_LYRICS,
        text=text_steps.ace_step,
        text_sees=_LYRICS,
        tokenizer="AceT5Tokenizer",
        empty_audio=sound.ace_step,
        is_audio_only=True,
    ),
    Workflow(
        "TextEncodeAceStepAudio1.5",
        ("ACEStep15",),
        takes=_LYRICS,
        text=text_steps.ace_step_15,
        text_sees=_LYRICS,
        tokenizer="ACE15Tokenizer",
        empty_audio=sound.ace_step_15,
        is_audio_only=True,
        takes_song_facts=True,
        invents_codes=True,
    ),
)

# Models that are never sampled from a prompt alone, and whose other inputs have no row.
# fmt: off
NEED_THEIR_OWN_NODES = frozenset({
    "CogVideoX_I2V", "CogVideoX_Inpaint", "HunyuanVideoI2V", "HunyuanVideoSkyreelsI2V",
    "WAN21_Camera", "WAN22_Camera", "WAN21_HuMo", "WAN22_S2V", "WAN22_WanDancer",
    "WAN21_SCAIL", "WAN21_SCAIL2", "WAN22_Animate", "WAN_Animate2",
    "HunyuanImage21Refiner", "HunyuanVideo15_SR_Distilled", "PiD", "SD_X4Upscaler", "SeedVR2",
    "Stable_Cascade_B", "WAN22_RelayVSR",
    "Direct3DV3", "Direct3DV3_1_1", "Hunyuan3Dv2", "Hunyuan3Dv2_1", "Hunyuan3Dv2mini", "Stable_Zero123",
    "Trellis2", "TripoSplat",
    "AceMusicFlash", "MiniMaxMusic3", "YuE2",
})
# fmt: on


def family_name(model: DiffusionModel) -> str:
    return type(model.model_config).__name__


def reads_clip_vision(model: DiffusionModel) -> bool:
    return getattr(model.diffusion_model, "img_emb", None) is not None


def workflow_of(model: DiffusionModel, choices: EditChoices) -> Workflow:
    fitting = (row for row in WORKFLOWS if family_name(model) in row.families and row.when(model))
    return _as_chosen(next(fitting, TEXT_ONLY), choices)


def likely_workflow(tokenizer: str, choices: EditChoices) -> Workflow:
    """Before the model is known. Its text step is the right one for any model that this CLIP belongs to."""
    return _as_chosen(next((row for row in WORKFLOWS if row.tokenizer == tokenizer), _REFERENCES), choices)


def released_workflow(tokenizer: str, choices: EditChoices) -> Workflow:
    """The one whose cache keys release 0.1.0 used."""
    return _as_chosen(_QWEN_EDIT if tokenizer == _QWEN_EDIT.tokenizer else _REFERENCES, choices)


def _as_chosen(workflow: Workflow, choices: EditChoices) -> Workflow:
    if workflow is _QWEN_EDIT and choices.edit_style != "automatic":
        workflow = _FIRST_QWEN_EDIT
    if choices.reference_method != "automatic":
        workflow = replace(workflow, reference_method=choices.reference_method)
    return workflow
