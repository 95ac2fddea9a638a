"""What a published file may say about its training: numbers, the kind of model, and the trigger.

Captions, class words, folders and file names are private. Tags are public only if the run's owner asked for them.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

# In a file whose tags were asked for. Release 0.1.0 and other trainers write whole captions as tags, unasked.
TAGS_ON_REQUEST = "graft_tags_on_request"

_MOST_TAGS = 1000
_MOST_WORDS = 3  # in a tag
_LONGEST_TAG = 30  # letters
_LETTERS_PER_WIDE_CHARACTER = 3  # Chinese and Japanese have no spaces to count words by

# Only these keys are kept, since each trainer invents its own, and may put anything in them.
_PUBLIC_KEYS = {
    "format",
    "graft_export",
    "sshs_model_hash",
    *(f"ss_{key}" for key in ("base_model_version", "v2", "v_parameterization", "clip_skip", "resolution")),
    *(f"ss_{key}" for key in ("network_module", "network_dim", "network_alpha", "network_dropout")),
    *(f"ss_{key}" for key in ("learning_rate", "unet_lr", "text_encoder_lr", "lr_scheduler", "lr_warmup_steps")),
    *(f"ss_{key}" for key in ("steps", "max_train_steps", "epoch", "num_epochs", "seed", "mixed_precision")),
    *(f"ss_{key}" for key in ("batch_size_per_device", "gradient_accumulation_steps", "optimizer")),
    *(f"ss_{key}" for key in ("num_train_images", "num_reg_images", "bucket_info")),
    *(f"modelspec.{key}" for key in ("sai_model_spec", "architecture", "implementation", "hash_sha256", "license")),
    *(f"modelspec.{key}" for key in ("resolution", "prediction_type", "timestep_range", "trigger_phrase")),
}
# In Graft's files, these hold the run's name and counts. In others', they hold the names of files and folders.
_PUBLIC_IN_OWN_FILES = {"graft_version", "ss_output_name", "modelspec.title", "ss_dataset_dirs"}
# Widgets whose text says what the pictures show, or where they are.
_PRIVATE_SETTINGS = {"class_words", "control_folder", "token_start", "branch_from", "trainer_keys"}


def public_metadata(metadata: dict[str, str]) -> dict[str, str]:
    """Of any adapter file. What this release wrote comes back as it is."""
    keys = set(_PUBLIC_KEYS)
    if "graft_version" in metadata:
        keys |= _PUBLIC_IN_OWN_FILES
    if TAGS_ON_REQUEST in metadata:
        keys |= {TAGS_ON_REQUEST, "ss_tag_frequency"}
    public = {key: value for key, value in metadata.items() if key in keys}

    try:
        settings = json.loads(metadata["graft_settings"], object_hook=_without_private_settings)
        settings["adapter"]["save_tags"] = TAGS_ON_REQUEST in metadata
    except (KeyError, TypeError, ValueError):  # another trainer's file, or one that a metadata editor damaged
        return public
    return public | {"graft_settings": json.dumps(settings, ensure_ascii=False)}


def _without_private_settings(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name not in _PRIVATE_SETTINGS}


def recurring_tags(tags_by_picture: Iterable[set[str]]) -> dict[str, int]:
    """The short tags that several pictures have, with the number of those pictures, from the commonest down."""
    counts = Counter(tag for tags in tags_by_picture for tag in sorted(tags) if _is_short(tag))
    return {tag: count for tag, count in counts.most_common(_MOST_TAGS) if count > 1}


def _is_short(tag: str) -> bool:
    words = tag.replace("_", " ").split()
    is_wide = [unicodedata.east_asian_width(character) == "W" for character in tag]
    letters = sum(_LETTERS_PER_WIDE_CHARACTER if wide else 1 for wide in is_wide)
    return 0 < len(words) <= _MOST_WORDS and letters <= _LONGEST_TAG
