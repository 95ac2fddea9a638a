"""ai-toolkit's `datasets`: a Load Dataset for each."""

from ....dataset.sources.configs import ai_toolkit as dataset_file
from ..datasets import BOTH_IN_A_STEP, carry, refuse_all, set_trainer_keys
from ..files import find_data, name_of, take_data, take_dataset
from ..keys import Keys
from ..reasons import CACHING
from ..recipe import Outcome, dataset_node

_MOST_DATASETS = 32
_CARRIED: dict[str, type] = {
    **dict.fromkeys(("caption_ext", "caption_type"), str),
    **dict.fromkeys(("buckets", "square_crop", "invert_mask", "auto_frame_count", "do_audio", "audio_normalize"), bool),
    **dict.fromkeys(("bucket_tolerance", "num_frames"), int),
    **dict.fromkeys(("mask_min_value", "fps"), float),
}
_CONTROLS = ("control_path", "control_path_1", "control_path_2", "control_path_3")
_NO_CAPTIONS = "none"  # an extension that no file has


def take_datasets(job: Keys) -> None:
    numbers = dict.fromkeys(name.partition(".")[0] for name in job.within("datasets").names())
    if len(numbers) > _MOST_DATASETS:
        raise job.recipe.error(f"it has more than {_MOST_DATASETS} datasets. Type its path into Load Dataset instead.")
    for position, number in enumerate(numbers or ["1"], 1):
        _take_dataset(job, job.within(f"datasets.{number}"), dataset_node(position))
    job.idle("trigger_word", "Another key takes its place")


def _take_dataset(job: Keys, keys: Keys, load: str) -> None:
    take_dataset(keys, "dataset_path" if "dataset_path" in keys else "folder_path", load)
    keys.idle("folder_path", "Another key takes its place")
    _take_widgets(keys, load)
    if keys.flag("is_reg"):
        keys.map("is_reg", {f"{load}.role": "regularisation"}, BOTH_IN_A_STEP)
    keys.idle("is_reg")
    owner = keys if "trigger_word" in keys or keys.flag("is_reg") else job
    owner.map("trigger_word", {f"{load}.trigger": owner.text("trigger_word")})

    carried = carry(keys, _CARRIED) | _folders(keys)
    if keys.whole("num_frames", 1) == 1 and not keys.flag("auto_frame_count"):
        keys.map("num_frames", {f"{load}.frames": 1})
    else:
        keys.refuse("shrink_video_to_frames", "The frames are spread over the whole video.", neutral=1)
    if _ignores_captions(job, keys):
        carried["caption_ext"] = _NO_CAPTIONS
        job.map("train.unload_text_encoder", {f"{load}.caption_dropout": 0})
        job.judge("train.unload_text_encoder", Outcome.MAPPED, "the trigger is every picture's whole caption")
    set_trainer_keys(keys, load, "ai-toolkit", carried)

    refuse_all(keys, dataset_file.REFUSED)
    keys.automatic(" ".join(name for name in dataset_file.PASSED_OVER if "cache" in name), CACHING)
    keys.idle(" ".join([*dataset_file.PASSED_OVER, "shrink_video_to_frames"]), "They do not change what is read")


def _take_widgets(keys: Keys, load: str) -> None:
    keys.copy(
        {
            "caption_dropout_rate": (f"{load}.caption_dropout", 0.0),
            "token_dropout_rate": (f"{load}.tag_dropout", 0.0),
            "shuffle_tokens": (f"{load}.shuffle_tags", False),
            "keep_tokens": (f"{load}.keep_tags", 0),
            "flip_x": (f"{load}.flip", False),
            "alpha_mask": (f"{load}.alpha_mask", False),
            "do_i2v": (f"{load}.first_frame", False),
        }
    )
    # It adds a mirrored copy of each picture.
    keys.map("num_repeats", {f"{load}.repeats": keys.whole("num_repeats", 1) * (2 if keys.flag("flip_x") else 1)})
    keys.map("default_caption", {f"{load}.class_words": keys.text("default_caption")})
    *smaller, largest = sorted({int(side) for side in keys.numbers("resolution")} or {512})
    more = {f"{load}.more_resolutions": ", ".join(map(str, smaller))} if smaller else {}
    keys.map("resolution", {f"{load}.resolution": largest} | more)


def _ignores_captions(job: Keys, keys: Keys) -> bool:
    """Without its text encoder and with no cache, it has only the trigger's embedding."""
    is_cached = job.flag("train.cache_text_embeddings") or keys.flag("cache_text_embeddings")
    return job.flag("train.unload_text_encoder") and not is_cached


def _folders(keys: Keys) -> dict[str, object]:
    """Of the masks and control pictures, for `trainer_keys`."""
    carried: dict[str, object] = {}
    masks = take_data(keys, "mask_path", "Put the masks in a subfolder of the pictures' named masks.")
    if masks:
        carried["mask_path"] = name_of(masks)

    names = [name for name in _CONTROLS[1:] if name in keys] or ["control_path"]
    controls = [find_data(path) for name in names for path in keys.texts(name)]
    if not all(controls):
        subfolders = "a subfolder named control" if len(controls) == 1 else "subfolders named control_1, control_2…"
        advice = f"It is not in ComfyUI's datasets or input folder. Put those pictures in {subfolders} instead."
        keys.judge(" ".join(names), Outcome.MISSING, advice)
    elif controls:
        carried["control_path"] = [name_of(folder) for folder in filter(None, controls)]

    if "controls" in keys:
        carried["controls"] = [kind for kind in keys.texts("controls") if kind != "inpaint"]
        keys.map("controls", {}, "Only those that ai-toolkit has already made in _controls are used.")
    if "inpaint" in keys.texts("controls"):
        keys.unsupported("controls", "Graft makes no inpainting masks.")
    if "control_transparent_color" in keys:
        carried["control_transparent_color"] = keys.numbers("control_transparent_color")
    keys.judge(" ".join(["mask_path control_transparent_color", *_CONTROLS]), Outcome.MAPPED, "in trainer_keys")
    return carried
