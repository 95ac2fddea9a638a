"""Other trainers' optimisers as Graft's. A name is only looked up here, and never imported."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...training.optimizers import OPTIMIZERS, format_arguments, optimizer_problem, parse_arguments
from ...training.optimizers.arguments import Value
from .keys import Keys
from .recipe import Outcome

_HIGHEST_PLAIN_RATE = 0.01  # a higher one is for an optimiser that estimates its own


@dataclass(frozen=True)
class Optimizer:
    name: str  # in Graft
    weight_decay: float = 0
    arguments: Mapping[str, Value] = field(default_factory=dict)  # where its defaults there differ from Graft's


ADAMW = Optimizer("AdamW", 0.01)
ADAMW_8BIT = Optimizer("AdamW8bit", 0.01)
LION = Optimizer("Lion")
PRODIGY = Optimizer("Prodigy", arguments={"safeguard_warmup": False, "use_bias_correction": False})
DADAPT_ADAM = Optimizer("DAdaptAdam", arguments={"decouple": False, "use_bias_correction": False})
ADAFACTOR = Optimizer("Adafactor (transformers)")


def take_optimizer(keys: Keys, name: str, optimizer: Optimizer | None, given: Keys) -> None:
    """`name` is the key that names it, and `given` has its arguments. None is one that Graft lacks.

    The learning rates must have been set.
    """
    if optimizer is None:
        _take_unknown(keys, name, given)
        return
    missing = optimizer_problem(optimizer.name)
    if missing:
        keys.recipe.advice.append(missing.replace("`", ""))

    keys.map(name, {"optimizer.optimizer": optimizer.name})
    given.copy({"weight_decay": ("optimizer.weight_decay", float(optimizer.weight_decay))})
    arguments = dict(optimizer.arguments)
    for argument in given.names():
        if argument != "weight_decay" and argument in given:
            arguments |= _take_argument(given, argument, optimizer.name, can_check=not missing)
    if arguments:
        keys.map(name, {"optimizer.arguments": format_arguments(arguments)})

    uses = OPTIMIZERS[optimizer.name].uses
    if "momentum" in uses and "betas" not in arguments:
        keys.map("", {"optimizer.momentum": 0.9})
    if "joint_estimate" in uses:
        keys.map("", {"optimizer.joint_estimate": True})


def _take_argument(given: Keys, name: str, optimizer: str, can_check: bool) -> dict[str, Value]:
    written = f"{name}={','.join(given.texts(name))}"
    try:
        argument = parse_arguments(written)
    except ValueError:
        argument = {}
    if list(argument) != [name] or (can_check and optimizer_problem(optimizer, written)):
        return {}  # so it stays unknown
    given.judge(name, Outcome.MAPPED, f"{format_arguments(argument)} in arguments")
    return argument


def _take_unknown(keys: Keys, name: str, given: Keys) -> None:
    settings = keys.recipe.settings
    remark = "Graft lacks this optimiser, so AdamW trains."
    if float(str(settings["train.learning_rate"])) > _HIGHEST_PLAIN_RATE:
        remark = "Graft lacks this optimiser, so AdamW trains, at a rate of Graft's choice in place of the file's."
        settings.update({rate: 0 for rate in settings if rate.endswith("learning_rate")})
    keys.unsupported(name, remark)
    keys.map("", {"optimizer.momentum": 0.9})
    given.copy({"weight_decay": ("optimizer.weight_decay", ADAMW.weight_decay)})
