"""Which settings do not act, given the others. A run's identity leaves them out, and the editor hides them.

The rules are plain data, so that the editor can apply the same ones. A rule must hold for every model and dataset:
a setting that is wrongly called unused would continue a run that should start anew.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..adapters import ALGORITHMS
from ..adapters.settings import NO_FILE, AdapterSettings
from .optimizers import OPTIMIZERS

WITHOUT_TEXT_SETTINGS = {"text.adapter": False}
WITHOUT_SEARCH_SETTINGS = {"search.ranks": "", "search.algorithms": "", "search.others": ""}

_FOR_A_FILES_ALGORITHM = {*AdapterSettings.SAVING, "rank_dropout"}  # these act on a continued file's adapters too
_OF_ONE_SCHEDULE = {"cycles": "cosine with restarts", "power": "polynomial", "annealing_steps": "cosine annealing"}


@dataclass(frozen=True)
class Condition:
    """On one setting: its value is among `values`, or else holds a match of `pattern`."""

    key: str  # as in a run's identity, such as `rank` or `optimizer.ema`. A socket's value is whether it is connected.
    values: tuple[object, ...] = ()
    pattern: str = ""  # a regular expression that JavaScript reads alike
    negated: bool = False

    def holds(self, settings: Mapping[str, object]) -> bool:
        """No condition holds on a value that is unknown."""
        if self.key not in settings:
            return False
        value = settings[self.key]
        found = bool(re.search(self.pattern, str(value))) if self.pattern else value in self.values
        return found != self.negated


@dataclass(frozen=True)
class Rule:
    """The settings in `keys` do not act when all the conditions hold."""

    keys: Sequence[str]
    reason: str
    conditions: Sequence[Condition]


def unused_settings(values: Mapping[str, object]) -> dict[str, str]:
    """The reason for each of these settings that does not act. With no `text.` key, no Text Settings are connected."""
    known: dict[str, object] = {**WITHOUT_SEARCH_SETTINGS, **values}
    if not any(key.startswith("text.") for key in values):
        known |= WITHOUT_TEXT_SETTINGS

    reasons: dict[str, str] = {}
    for rule in rules():
        if all(condition.holds(known) for condition in rule.conditions):
            for key in rule.keys:
                reasons.setdefault(key, rule.reason)
    return {key: reasons[key] for key in values if key in reasons}


def rules() -> list[Rule]:
    """Made at each call, since algorithms and optimisers register when they are imported."""
    searchable = [*_algorithms(), *_ranks(), *_layers(), *_optimizers(), *_rates()]
    return [*_continuing(), *map(_unless_listed, searchable), *_length(), *_loss(), *_text(), *_previews()]


def _unless_listed(rule: Rule) -> Rule:
    """A search's lists may change any setting that the rule depends on."""
    no_lists = [_is(key, value) for key, value in WITHOUT_SEARCH_SETTINGS.items()]
    return replace(rule, conditions=[*rule.conditions, *no_lists])


def _is(key: str, *values: object) -> Condition:
    return Condition(key, values)


def _is_not(key: str, *values: object) -> Condition:
    return Condition(key, values, negated=True)


def _in_adapter(*names: str) -> list[str]:
    return [f"adapter.{name}" for name in names]


def _only(users: Sequence[str]) -> str:
    *others, last = users
    return f"only {', '.join(others)} and {last} use it" if others else f"only {last} uses it"


def _algorithm_settings() -> list[str]:
    """The Adapter Settings that only some algorithms have."""
    return sorted(set().union(*(algorithm.uses for algorithm in ALGORITHMS.values())))


def _algorithms_using(name: str) -> list[str]:
    return [title for title, algorithm in ALGORITHMS.items() if name in algorithm.uses]


def _continuing() -> Iterator[Rule]:
    reason = "the file in `continue_from` decides it"
    continuing = _is_not("adapter.continue_from", NO_FILE)
    choice_of_layers = _in_adapter("layers", "blocks", "include", "exclude", "ranks", "conv_rank", "conv_alpha")
    choice_of_layers += _in_adapter("conv_1x1_as_linear", "split_qkv")
    yield Rule(choice_of_layers, reason, [continuing])

    # If the file has no adapter for the text encoder, a new one is made from these.
    shaping = _in_adapter(*(name for name in _algorithm_settings() if name not in _FOR_A_FILES_ALGORITHM))
    yield Rule(["algorithm", "rank", "adapter.train_norms", *shaping], reason, [continuing, _is("text.adapter", False)])
    yield Rule(["rank"], reason, [continuing, _is_not("text.rank", 0), _is("adapter.alpha", 0)])


def _algorithms() -> Iterator[Rule]:
    for name in _algorithm_settings():
        users = _algorithms_using(name)
        conditions = [_is("algorithm", *(title for title in ALGORITHMS if title not in users))]
        if name in _FOR_A_FILES_ALGORITHM:
            conditions.append(_is("adapter.continue_from", NO_FILE))
        yield Rule(_in_adapter(name), _only(users), conditions)

    whole = [_is("algorithm", *_algorithms_using("full_matrix")), _is("adapter.full_matrix", True)]
    yield Rule(_in_adapter("decompose_both", "tucker"), "`full_matrix` splits no matrix", whole)


def _ranks() -> Iterator[Rule]:
    # With `ranks`, the rank still decides whether the parts of a fused layer share an adapter.
    one_rank = _is("adapter.ranks", "")

    in_blocks = [_is("algorithm", *_algorithms_using("block_size")), _is_not("adapter.block_size", 0)]
    reason = "`block_size` takes its place"
    yield Rule(["rank"], reason, [*in_blocks, one_rank])
    yield Rule(["text.rank"], reason, in_blocks)

    # A full matrix is still scaled by alpha / rank, so that has to be 1.
    whole = [
        _is("algorithm", *_algorithms_using("full_matrix")),
        _is("adapter.full_matrix", True),
        _is("adapter.alpha", 0),
        _is("adapter.rank_stabilised", False),
    ]
    reason = "`full_matrix` has no rank"
    yield Rule(["rank"], reason, [*whole, _is("adapter.conv_alpha", 0), one_rank])
    yield Rule(["text.rank"], reason, whole)


def _layers() -> Iterator[Rule]:
    names_a_layer = Condition("adapter.include", pattern="[A-Za-z0-9*]")  # separators alone name none
    yield Rule(["adapter.layers"], "`include` names the layers", [names_a_layer])

    no_conv_rank = _is("adapter.conv_rank", 0)
    linear_only = [no_conv_rank, _is("adapter.include", ""), _is("adapter.layers", "attention and MLP", "attention")]
    yield Rule(_in_adapter("conv_alpha", "tucker"), "no convolution is trained", linear_only)
    no_own_values = [no_conv_rank, _is("adapter.conv_alpha", 0)]
    yield Rule(["adapter.conv_1x1_as_linear"], "`conv_rank` and `conv_alpha` are 0", no_own_values)


def _optimizers() -> Iterator[Rule]:
    for name in sorted(set().union(*(recipe.uses for recipe in OPTIMIZERS.values()))):
        users = [title for title, recipe in OPTIMIZERS.items() if name in recipe.uses]
        others = [title for title in OPTIMIZERS if title not in users]
        yield Rule([f"optimizer.{name}"], _only(users), [_is("optimizer.optimizer", *others)])

    averaging = [title for title, recipe in OPTIMIZERS.items() if recipe.has_own_average]
    of_ema = ["optimizer.ema", "optimizer.ema_warmup"]
    yield Rule(of_ema, "the optimiser keeps an average of its own", [_is("optimizer.optimizer", *averaging)])
    yield Rule(["optimizer.ema_warmup"], "`ema` is off", [_is("optimizer.ema", 0)])

    for name, argument in {"weight_decay": "weight_decay", "momentum": "betas"}.items():
        is_given = Condition("optimizer.arguments", pattern=rf"\b{argument}\s*=")
        yield Rule([f"optimizer.{name}"], f"`{argument}` in `arguments` takes its place", [is_given])


def _rates() -> Iterator[Rule]:
    rateless = [title for title, recipe in OPTIMIZERS.items() if not recipe.takes_rate]
    rates = ["learning_rate", "text.adapter_learning_rate", "text.token_learning_rate", "optimizer.lora_plus"]
    of_schedule = ["schedule", "warmup_steps", "warmup_share", "min_lr_ratio", *_OF_ONE_SCHEDULE]
    keys = [*rates, *(f"optimizer.{name}" for name in of_schedule)]
    yield Rule(keys, "the optimiser sets its own rate", [_is("optimizer.optimizer", *rateless)])

    for name, schedule in _OF_ONE_SCHEDULE.items():
        yield Rule([f"optimizer.{name}"], _only([schedule]), [_is_not("optimizer.schedule", schedule)])
    yield Rule(["optimizer.warmup_steps"], "`warmup_share` takes its place", [_is_not("optimizer.warmup_share", 0)])
    yield Rule(["optimizer.min_lr_ratio"], "the schedule is constant", [_is("optimizer.schedule", "constant")])

    no_text_adapter = [_is("text.adapter", False), _is("adapter.continue_from", NO_FILE)]
    yield Rule(["optimizer.joint_estimate"], "no text adapter is trained", no_text_adapter)
    estimating = [title for title, recipe in OPTIMIZERS.items() if "joint_estimate" in recipe.uses]
    jointly = [_is("optimizer.optimizer", *estimating), _is("optimizer.joint_estimate", True)]
    yield Rule(["text.adapter_learning_rate"], "`joint_estimate` gives it the model's rate", jointly)


def _length() -> Iterator[Rule]:
    yield Rule(["steps"], "`epochs` takes its place", [_is_not("optimizer.epochs", 0)])
    yield Rule(["save_every"], "`save_every_epochs` takes its place", [_is_not("save_every_epochs", 0)])


def _loss() -> Iterator[Rule]:
    not_normal = _is("loss.distribution", "even", "weighted")
    yield Rule(["loss.spread"], "only a logit-normal distribution has one", [not_normal])
    yield Rule(["loss.huber_delta"], "only the Huber loss uses it", [_is_not("loss.loss", "Huber")])
    yield Rule(["loss.adaptive_noise_scale"], "there is no `noise_offset`", [_is("loss.noise_offset", 0)])
    yield Rule(["loss.guidance"], "`bypass_guidance` leaves it out", [_is("loss.bypass_guidance", True)])
    no_multires = _is("loss.multires_noise_iterations", 0)
    yield Rule(["loss.multires_noise_discount"], "`multires_noise_iterations` is 0", [no_multires])


def _text() -> Iterator[Rule]:
    no_adapter = _is("text.adapter", False)
    no_token = _is("text.token", False)
    of_adapter = ["text.rank", "text.adapter_learning_rate", "text.adapter_until"]
    of_token = ["text.token_start", "text.token_learning_rate", "text.token_until"]
    yield Rule(of_adapter, "no text adapter is trained", [no_adapter])
    yield Rule(of_token, "no token is trained", [no_token])
    yield Rule(["text.encoders"], "neither a text adapter nor a token is trained", [no_adapter, no_token])


def _previews() -> Iterator[Rule]:
    """Only for the editor. A value that is refused or reported when it cannot act stays in view, to be mended."""
    has_latent = _is("previews.latent", True)
    reason = "`latent` takes its place"
    yield Rule(["previews.width", "previews.height"], reason, [has_latent])
    yield Rule(["previews.frames"], reason, [has_latent, _is("previews.frames", 1)])
    yield Rule(
        ["previews.denoise"], "there is no `latent`", [_is("previews.latent", False), _is("previews.denoise", 1)]
    )

    replaced = [_is("previews.negative_conditioning", True), _is("previews.negative", "")]
    yield Rule(["previews.negative"], "`negative_conditioning` takes its place", replaced)

    no_lora = [_is("previews.lora", NO_FILE), _is("previews.low_noise_lora", NO_FILE)]
    yield Rule(["previews.lora_strength"], "there is no `lora`", [*no_lora, _is("previews.lora_strength", 1)])
