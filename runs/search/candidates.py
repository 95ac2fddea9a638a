"""From the lists in Search Settings to the settings that are compared."""

import difflib
import itertools
import math
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import ValidationError

from ...adapters import ALGORITHMS
from ...adapters.settings import NO_FILE, AdapterSettings
from ...training.optimizers import OPTIMIZERS, optimizer_problem
from ...training.optimizers.settings import OptimizerSettings
from ...training.search_state import Overrides
from ...training.settings import SearchSettings, TrainSettings
from ...training.unused import unused_settings
from ..identity import flat_settings

MOST_CANDIDATES = 16

# These decide what a step sees, what the run starts from, or only its file. So all trials share them.
_SHARED = {"continue_from", "helper", "epochs", "accumulation", *AdapterSettings.SAVING}
_KEYS = {  # by the widget's name
    **{name: name for name in ("learning_rate", "rank", "algorithm")},
    **{name: f"adapter.{name}" for name in AdapterSettings.model_fields if name not in _SHARED},
    **{name: f"optimizer.{name}" for name in OptimizerSettings.model_fields if name not in _SHARED},
}
_CHOICES: dict[str, Collection[str]] = {"algorithm": ALGORITHMS, "optimizer.optimizer": OPTIMIZERS}


@dataclass(frozen=True)
class Candidate:
    values: tuple[tuple[str, object], ...]  # the settings that the lists give it
    finds_rate: bool

    @property
    def overrides(self) -> Overrides:
        return dict(self.values)

    def __str__(self) -> str:
        """Such as "LoKr, rank 8". Empty if there are no lists."""
        words = (str(value) if key in _CHOICES else f"{_name(key)} {_text(value)}" for key, value in self.values)
        return ", ".join(words)


def candidates_of(settings: TrainSettings) -> list[Candidate]:
    """Each combination of the lists that trains differently from those before it."""
    assert settings.search
    lists = read_lists(settings.search)
    count = math.prod(map(len, lists.values()))
    if count > MOST_CANDIDATES:
        raise ValueError(f"Search Settings' lists make {count:,} combinations. The most is {MOST_CANDIDATES}.")

    plain = settings.model_copy(update={"search": None})
    distinct: dict[object, Candidate] = {}
    for combination in itertools.product(*lists.values()):
        own = _with_checked(plain, dict(zip(lists, combination, strict=True)))
        flat = flat_settings(own, None)
        unused = unused_settings(flat)
        values = tuple((key, flat[key]) for key in lists if key not in unused)
        finds_rate = "learning_rate" not in lists and not OPTIMIZERS[own.optimizer.optimizer].finds_own_rate
        distinct.setdefault(values, Candidate(values, finds_rate))

    for key in lists:
        if not any(key in candidate.overrides for candidate in distinct.values()):
            raise ValueError(f"Search Settings list `{_name(key)}`, which is not used, since {unused[key]}.")
    return list(distinct.values())


def read_lists(search: SearchSettings) -> dict[str, list[str]]:
    """Each setting's values as they were typed, by its key."""
    lines = [("algorithm", search.algorithms), ("rank", search.ranks)]
    for line in filter(str.strip, _plain(search.others).splitlines()):
        match = re.fullmatch(r"\s*(\w+)\s*[=:](.*[^\s,;].*)", line)
        if match is None:
            raise ValueError(f"Search Settings cannot read {line.strip()!r}. Write a line as: alpha = 4, 16")
        lines.append((match[1].lower(), match[2]))

    lists: dict[str, list[str]] = {}
    for name, text in lines:
        key = _key(name)
        separator = ";" if key == "optimizer.arguments" else "[,;]"  # those have commas of their own
        values = [value.strip() for value in re.split(separator, _plain(text)) if value.strip()]
        if values and key in lists:
            raise ValueError(f"Search Settings have two lists for `{name}`. Join them.")
        if values:
            lists[key] = [_as_in_the_menu(key, value) for value in values]
    return lists


def reshapes_adapter(candidate: Candidate) -> bool:
    return any(key in ("rank", "algorithm") or key.startswith("adapter.") for key in candidate.overrides)


def _plain(text: str) -> str:
    """With a Chinese or Japanese keyboard's wide digits and commas as ordinary ones."""
    return unicodedata.normalize("NFKC", text).replace("、", ",")


def _key(name: str) -> str:
    if name in _KEYS:
        return _KEYS[name]
    near = difflib.get_close_matches(name, _KEYS, n=1, cutoff=0.8)
    advice = f"Did you mean `{near[0]}`?" if near else f"They can compare: {', '.join(_KEYS)}."
    raise ValueError(f"Search Settings cannot compare `{name}`. {advice}")


def _as_in_the_menu(key: str, value: str) -> str:
    if key not in _CHOICES:
        return value
    by_lower_case = {choice.lower(): choice for choice in _CHOICES[key]}
    if value.lower() not in by_lower_case:
        raise ValueError(f"Search Settings list {value!r} as `{_name(key)}`. Choose from {', '.join(_CHOICES[key])}.")
    return by_lower_case[value.lower()]


def _with_checked(settings: TrainSettings, overrides: Overrides) -> TrainSettings:
    try:
        changed = settings.overridden(overrides)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"Search Settings list {first['input']!r} as `{first['loc'][-1]}`. {first['msg']}.") from None

    problem = optimizer_problem(changed.optimizer.optimizer, changed.optimizer.arguments)
    if problem:
        raise RuntimeError(problem)
    OPTIMIZERS[changed.optimizer.optimizer].check_rate("learning_rate", changed.learning_rate)
    if changed.adapter.continue_from == NO_FILE:
        for name in ("reduce_to_rank", "for_diffusers"):
            is_met = [name in ALGORITHMS[own.algorithm].uses for own in (settings, changed)]
            if getattr(settings.adapter, name) and is_met[0] != is_met[1]:
                raise ValueError(f"`{name}` needs a plain LoRA, and another algorithm may win the search. Turn it off.")
    return changed


def _name(key: str) -> str:
    return key.rpartition(".")[2]


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)
