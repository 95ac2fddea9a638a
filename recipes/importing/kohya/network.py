"""The adapter: its algorithm, ranks and layers, by kohya's own modules and by LyCORIS."""

import re

from ..files import take_lora
from ..keys import Keys
from ..recipe import Outcome
from .architectures import Architecture

_MOST_RANK = 1024  # people ask LoKr for a far higher one, to train its matrices whole
_LYCORIS = "lycoris.kohya"
# By the last word of kohya's module, or by LyCORIS's `algo`.
_ALGORITHMS = {"lora": "LoRA", "locon": "LoRA", "loha": "LoHa", "lokr": "LoKr"}
_ROTATIONS = {"oft": "OFT", "oft_flux": "OFT", "oft_v2": "OFT", "diag-oft": "OFT", "boft": "BOFT"}
_LORA_MODULE = re.compile(r"lora_(?!fa$)\w+")
_BY_BLOCK = (
    "down_lr_weight mid_lr_weight up_lr_weight block_dims block_alphas conv_block_dims conv_block_alphas img_attn_dim "
    "img_mlp_dim img_mod_dim single_dim txt_attn_dim txt_mlp_dim txt_mod_dim single_mod_dim in_dims network_reg_dims "
    "network_reg_lrs"
)
_FLUX_BLOCKS = {"double": range(19), "single": range(19, 57)}  # as Graft counts them, through the model


def take_network(keys: Keys, architecture: Architecture) -> None:
    arguments = keys.within("network_args")
    is_lycoris = keys.text("network_module") == _LYCORIS
    keys.map("", architecture.layers)
    algorithm = _take_algorithm(keys, is_lycoris)
    _take_ranks(keys, algorithm, is_lycoris, has_convolutions=architecture.is_unet)
    if is_lycoris:
        _take_preset(arguments, architecture)
    _take_options(keys, algorithm, is_lycoris, architecture.is_unet)
    _take_dropout(keys, algorithm, is_lycoris)
    _take_flux_blocks(arguments)
    _take_files(keys)

    arguments.copy({"split_qkv": ("adapter.split_qkv", False)})
    arguments.refuse(_BY_BLOCK, "Graft has one rate, and one alpha / rank, for all layers. See ranks and blocks.")
    arguments.refuse("include_patterns exclude_patterns", "Write these as plain names in include and exclude.")
    arguments.refuse("use_scalar unbalanced_factorization train_lora_ggpo ggpo_sigma ggpo_beta", "Graft lacks this.")
    arguments.idle("block_lr_zero_threshold rank_dropout_scale verbose", "The network does not use them")
    arguments.automatic("bypass_mode", "Graft chooses how to compute the same result")


def _take_algorithm(keys: Keys, is_lycoris: bool) -> str:
    name = "network_args.algo" if is_lycoris else "network_module"
    word = keys.text(name, "lora").lower().removeprefix("musubi_tuner.").removeprefix("networks.")
    algorithm = "LoRA" if _LORA_MODULE.fullmatch(word) else _ALGORITHMS.get(word)
    if algorithm is None:
        algorithm = _ROTATIONS.get(word, "LoRA")
        lacking = "Graft lacks this kind of adapter, so a LoRA is trained."
        differing = f"Graft's {algorithm} is trained, whose block_size and constraint you have to set."
        keys.unsupported(name, differing if word in _ROTATIONS else lacking)
    keys.map(name, {"train.algorithm": algorithm})
    keys.map("network_module", {})
    if algorithm in ("LoHa", "LoKr"):
        difference = "" if is_lycoris else "It starts from LyCORIS's values."
        keys.map(name, {"adapter.lycoris_init": True}, difference)
    return algorithm


def _take_ranks(keys: Keys, algorithm: str, is_lycoris: bool, has_convolutions: bool) -> None:
    arguments = keys.within("network_args")
    rank = keys.whole("network_dim", 4)
    alpha = keys.number("network_alpha", 1)
    conv_rank = arguments.whole("conv_dim", rank if is_lycoris else 0) if has_convolutions else 0
    conv_alpha = arguments.number("conv_alpha", alpha if is_lycoris else 1) or conv_rank
    arguments.idle("conv_dim conv_alpha full_matrix", "Nothing that they apply to is trained")

    if algorithm == "LoKr" and (rank > _MOST_RANK or arguments.flag("full_matrix")):
        keys.map("network_dim network_args.full_matrix", {"adapter.full_matrix": True})
        keys.idle("network_alpha network_args.conv_alpha", "LoKr is not scaled when both its matrices are whole")
        conv_rank = min(conv_rank, 1)
    else:
        keys.map("network_dim", {"train.rank": rank})
        keys.map("network_alpha", {"adapter.alpha": alpha})
        if conv_rank:
            arguments.map("conv_alpha", {"adapter.conv_alpha": conv_alpha})
    if conv_rank:
        conv_rank = min(conv_rank, _MOST_RANK) if algorithm == "LoKr" else conv_rank
        arguments.map("conv_dim", {"adapter.conv_rank": conv_rank, "adapter.conv_1x1_as_linear": True})


def _take_preset(arguments: Keys, architecture: Architecture) -> None:
    """LyCORIS's choice of layers. Its `full` finds the first and last convolutions by names that SDXL's lack."""
    settings = arguments.recipe.settings
    preset = arguments.text("preset", "full")
    if preset in ("full", "unet-only"):
        has_all = architecture.model == "SD1.5" and "adapter.conv_rank" in settings
        arguments.map("preset", {"adapter.layers": "everything" if has_all else "whole blocks"})
    elif preset in ("attn-mlp", "unet-transformer-only", "attn-only"):
        layers = "attention" if preset == "attn-only" else "whole blocks"
        difference = "In the text encoder, the MLPs are adapted too." if preset == "attn-only" else ""
        arguments.map("preset", {"adapter.layers": layers, "adapter.conv_rank": 0}, difference)
    else:
        arguments.unsupported("preset", "Choose the layers with include and exclude.")


def _take_options(keys: Keys, algorithm: str, is_lycoris: bool, is_unet: bool) -> None:
    arguments = keys.within("network_args")
    if algorithm == "LoKr":
        arguments.map("factor", {"adapter.factor": max(0, arguments.whole("factor", -1))})
        if "decompose_both" in arguments:
            arguments.map("decompose_both", {"adapter.decompose_both": True})
        if not arguments.flag("decompose_both", True):
            arguments.judge("decompose_both", Outcome.MAPPED, "since LyCORIS takes any text there for true")
    arguments.idle("factor decompose_both", "Only LoKr uses them")

    tucker = "use_cp" if "use_cp" in arguments else "use_tucker"  # its earlier name wins
    arguments.idle("use_tucker")
    arguments.copy({tucker: ("adapter.tucker", False), "rs_lora": ("adapter.rank_stabilised", False)})
    if is_unet:
        arguments.copy({"train_norm": ("adapter.train_norms", False)})
    arguments.idle("train_norm", "Nothing that they apply to is trained")

    if algorithm == "LoRA" and is_lycoris and arguments.flag("dora_wd"):
        arguments.map("dora_wd", {"train.algorithm": "DoRA"}, "Its magnitudes are per input, and LyCORIS's per output.")
    else:
        arguments.refuse("dora_wd", "Graft has DoRA only on a LoRA.")


def _take_dropout(keys: Keys, algorithm: str, is_lycoris: bool) -> None:
    arguments = keys.within("network_args")
    arguments.copy({"module_dropout": ("adapter.module_dropout", 0.0)})
    if is_lycoris and algorithm == "LoRA" and arguments.number("rank_dropout"):
        rescaled = "Graft scales the other outputs up, and LyCORIS does not."
        arguments.map("rank_dropout", {"adapter.dropout": arguments.number("rank_dropout")}, rescaled)
    else:
        arguments.copy({"rank_dropout": ("adapter.rank_dropout", 0.0)})

    neurons = keys.number("network_dropout")
    if is_lycoris and arguments.flag("bypass_mode"):
        keys.refuse("network_dropout network_args.dropout", "Try dropout in Adapter Settings.")
    elif is_lycoris:
        keys.idle("network_dropout network_args.dropout", "LyCORIS uses them only with bypass_mode")
    elif neurons:
        share = 1 - (1 - neurons) * (1 - arguments.number("rank_dropout"))
        difference = "A rank sits out for the whole step, where kohya draws anew for each token."
        keys.map("network_dropout", {"adapter.rank_dropout": round(share, 6)}, difference)
    else:
        keys.idle("network_dropout")


def _take_flux_blocks(arguments: Keys) -> None:
    only = arguments.text("train_blocks", "all")
    chosen = []
    for kind, blocks in _FLUX_BLOCKS.items():
        listed = _listed_blocks(arguments, f"train_{kind}_block_indices", blocks)
        chosen += listed if only in ("all", kind) else []
    names = "train_blocks train_double_block_indices train_single_block_indices"
    if chosen == [f"{blocks[0]}-{blocks[-1]}" for blocks in _FLUX_BLOCKS.values()]:
        arguments.idle(names, "At the value that changes nothing")
    elif chosen:
        arguments.map(names, {"adapter.blocks": ", ".join(chosen)})
    else:
        raise arguments.error("train_blocks", "all, double or single, and leave some block to train")


def _listed_blocks(arguments: Keys, name: str, blocks: range) -> list[str]:
    """From all, none, or such as 0,1,5-8."""
    text = arguments.text(name, "all").replace(" ", "")
    parts = {"all": [f"0-{len(blocks) - 1}"], "none": []}.get(text, text.split(","))
    ranges = [part.split("-") for part in parts]
    if not all(re.fullmatch("[0-9]{1,2}", end) and int(end) < len(blocks) for ends in ranges for end in ends):
        raise arguments.error(name, f"all, none, or blocks from 0 to {len(blocks) - 1} such as 0,1,5-8")
    return ["-".join(str(blocks[int(end)]) for end in ends) for ends in ranges]


def _take_files(keys: Keys) -> None:
    take_lora(keys, "network_weights", "adapter.continue_from")
    if keys.flag("dim_from_weights") and "network_weights" not in keys:
        advice = "It continues an adapter, but names none. Choose one as Adapter Settings' continue_from."
        keys.judge("dim_from_weights", Outcome.MISSING, advice)
    keys.automatic("dim_from_weights", "An adapter that is continued decides the layers and ranks")

    if len(keys.texts("base_weights")) > 1 or set(keys.numbers("base_weights_multiplier")) - {1}:
        keys.refuse("base_weights base_weights_multiplier", "Put a Load LoRA for each before Train LoRA.")
    else:
        take_lora(keys, "base_weights", "adapter.helper")
        keys.idle("base_weights_multiplier", "At the value that changes nothing")
