"""The optimiser, the learning rates and their schedule."""

from dataclasses import replace

from .. import optimizers
from ..keys import Keys
from ..optimizers import Optimizer, take_optimizer
from .architectures import Architecture

# By kohya's short name, or the last word of a class's path, in lower case.
_OPTIMIZERS = {
    "adamw": optimizers.ADAMW,
    "adamw8bit": optimizers.ADAMW_8BIT,
    "pagedadamw": optimizers.ADAMW,  # paging only moves its state
    "pagedadamw32bit": optimizers.ADAMW,
    "pagedadamw8bit": optimizers.ADAMW_8BIT,
    "lion": optimizers.LION,
    "prodigy": optimizers.PRODIGY,
    "dadaptadam": optimizers.DADAPT_ADAM,
    "adafactor": replace(optimizers.ADAFACTOR, arguments={"scale_parameter": True}),
    "adamwschedulefree": Optimizer("schedule-free AdamW"),
    "sgdnesterov": Optimizer("SGD", arguments={"nesterov": True}),
}
_RELATIVE_ADAFACTOR = Optimizer("Adafactor (relative step)")
_SCHEDULES = {
    "constant": "constant",
    "constant_with_warmup": "constant",
    "linear": "linear",
    "cosine": "cosine",
    "cosine_with_restarts": "cosine with restarts",
    "cosine_with_min_lr": "cosine",
    "polynomial": "polynomial",
}
_OF_SCHEDULES = (
    "lr_scheduler lr_scheduler_type lr_warmup_steps lr_decay_steps lr_scheduler_num_cycles lr_scheduler_power "
    "lr_scheduler_timescale lr_scheduler_min_lr_ratio"
)
_POLYNOMIAL_END = 1e-7
_TEXT_RATES = "text_encoder_lr t5xxl_lr network_args.train_t5xxl network_args.loraplus_text_encoder_lr_ratio"


def take_optimization(keys: Keys, architecture: Architecture) -> None:
    rate = _take_rates(keys, architecture)
    optimizer = _chosen_optimizer(keys)
    take_optimizer(keys, "optimizer_type", optimizer, keys.within("optimizer_args"))
    keys.copy(
        {
            "max_grad_norm": ("optimizer.clip_norm", 1.0),
            "scale_weight_norms": ("optimizer.max_weight_norm", 0.0),
            "gradient_accumulation_steps": ("optimizer.accumulation", 1),
        }
    )
    keys.map("", {"optimizer.ema": 0})

    if optimizer not in (_RELATIVE_ADAFACTOR, _OPTIMIZERS["adamwschedulefree"]):
        _take_schedule(keys, rate)
    keys.idle(_OF_SCHEDULES, "The schedule does not use them")


def _chosen_optimizer(keys: Keys) -> Optimizer | None:
    for flag, name in {"use_8bit_adam": "AdamW8bit", "use_lion_optimizer": "Lion"}.items():
        if keys.flag(flag):
            keys.derive("optimizer_type", name, flag)
        keys.idle(flag)
    word = keys.text("optimizer_type", "AdamW").rpartition(".")[2].lower()
    arguments = keys.within("optimizer_args")
    if word == "adafactor" and (arguments.flag("relative_step", True) or arguments.flag("warmup_init")):
        arguments.change("relative_step", True)
        return _RELATIVE_ADAFACTOR
    return _OPTIMIZERS.get(word)


def _take_rates(keys: Keys, architecture: Architecture) -> float:
    """Returns the model's."""
    common = keys.number("learning_rate", 2e-6)
    rate = keys.number("unet_lr", common)
    keys.map("unet_lr" if "unet_lr" in keys else "learning_rate", {"train.learning_rate": rate})
    keys.idle("learning_rate unet_lr", "Another key takes its place")
    only_text = "The model's adapter is trained too."
    keys.refuse("network_train_text_encoder_only", only_text)
    if not rate:
        keys.unsupported("unet_lr" if "unet_lr" in keys else "learning_rate", only_text)

    arguments = keys.within("network_args")
    plus = "loraplus_unet_lr_ratio" if arguments.number("loraplus_unet_lr_ratio") else "loraplus_lr_ratio"
    arguments.idle("loraplus_lr_ratio loraplus_unet_lr_ratio")
    if arguments.number(plus):
        arguments.map(plus, {"optimizer.lora_plus": arguments.number(plus)})

    text_rates = keys.numbers("text_encoder_lr") or [common]
    if _trains_text(keys, architecture) and any(text_rates):
        _take_text(keys, text_rates, plus)
    keys.idle(_TEXT_RATES, "That text encoder is not trained")
    return rate


def _trains_text(keys: Keys, architecture: Architecture) -> bool:
    """Beside T5, whose outputs alone are then cached, a CLIP can still train."""
    if keys.flag("network_train_unet_only"):
        keys.map("network_train_unet_only", {})
        return False
    keys.idle("network_train_unet_only")
    trains_t5 = keys.flag("network_args.train_t5xxl")
    is_cached = keys.flag("cache_text_encoder_outputs") and "t5xxl" not in architecture.parts
    is_preset_without = keys.text("network_args.preset").startswith("unet-")
    is_t5_alone = architecture.model == "Chroma" and not trains_t5
    return not (architecture.is_musubi or is_cached or is_preset_without or is_t5_alone)


def _take_text(keys: Keys, rates: list[float], plus: str) -> None:
    arguments = keys.within("network_args")
    name = "text_encoder_lr" if "text_encoder_lr" in keys else "learning_rate"
    if arguments.flag("train_t5xxl"):
        arguments.map("train_t5xxl", {"text.encoders": "all"})
        rates = [*rates, keys.number("t5xxl_lr", rates[0])]
    difference = "All text encoders have that one rate." if len(set(rates)) > 1 else ""
    keys.map(name, {"text.adapter_learning_rate": next(filter(None, rates))}, difference)
    if not all(rates):
        keys.unsupported(name, "The text encoder whose rate is 0 trains too.")

    text_plus = arguments.number("loraplus_text_encoder_lr_ratio") or arguments.number("loraplus_lr_ratio")
    if (text_plus or 1) != (arguments.number(plus) or 1):
        name = "loraplus_text_encoder_lr_ratio" if arguments.number("loraplus_text_encoder_lr_ratio") else plus
        arguments.unsupported(name, "The text encoder gets the model's LoRA+ ratio.")


def _take_schedule(keys: Keys, rate: float) -> None:
    if "lr_scheduler_type" in keys:
        _take_torch_schedule(keys, rate)
        return
    name = keys.text("lr_scheduler", "constant")
    cycles = keys.whole("lr_scheduler_num_cycles", 1)
    if name not in _SCHEDULES or (name == "cosine_with_min_lr" and cycles != 1):
        keys.unsupported("lr_scheduler", "Graft lacks this schedule, so the rate is constant after the warm-up.")
    else:
        keys.map("lr_scheduler", {"optimizer.schedule": _SCHEDULES[name]})

    if name == "cosine_with_restarts":
        keys.map("lr_scheduler_num_cycles", {"optimizer.cycles": cycles})
    elif name == "cosine_with_min_lr":
        keys.copy({"lr_scheduler_min_lr_ratio": ("optimizer.min_lr_ratio", 0.0)})
    elif name == "polynomial" and rate > _POLYNOMIAL_END:
        keys.copy({"lr_scheduler_power": ("optimizer.power", 1.0)})
        keys.map("lr_scheduler", {"optimizer.min_lr_ratio": _POLYNOMIAL_END / rate})

    if keys.number("lr_warmup_steps") and name != "constant":
        _take_warmup(keys)


def _take_warmup(keys: Keys) -> None:
    """Under 1, it is a share of the run's steps."""
    warmup = keys.number("lr_warmup_steps")
    setting = {"optimizer.warmup_share": warmup} if warmup < 1 else {"optimizer.warmup_steps": int(warmup)}
    keys.map("lr_warmup_steps", setting)


def _take_torch_schedule(keys: Keys, rate: float) -> None:
    arguments = keys.within("lr_scheduler_args")
    if keys.text("lr_scheduler_type").rpartition(".")[2] != "CosineAnnealingLR" or "T_max" not in arguments:
        keys.unsupported("lr_scheduler_type", "Graft lacks this schedule, so the rate is constant.")
        return
    keys.map("lr_scheduler_type", {"optimizer.schedule": "cosine annealing"})
    arguments.map("T_max", {"optimizer.annealing_steps": arguments.whole("T_max")})
    arguments.map("eta_min", {"optimizer.min_lr_ratio": arguments.number("eta_min") / rate if rate else 0})
