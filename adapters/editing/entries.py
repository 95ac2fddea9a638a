"""Sorts a file's tensors by the weight that they change, as ComfyUI's loader does, but with no model at hand."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from ..factors import DOWN, UP
from ..tucker import absorb_core

MID = "lora_mid.weight"


class Spelling(NamedTuple):
    """How the keys of a LoRA's two factors end."""

    down: str
    up: str

    def suffix(self, name: str) -> str:
        return {DOWN: self.down, UP: self.up}.get(name, f".{name}")


KOHYA = Spelling(f".{DOWN}", f".{UP}")
PEFT = Spelling(".lora_A.weight", ".lora_B.weight")
_SPELLINGS = (
    KOHYA,
    PEFT,
    Spelling(".lora_A.default.weight", ".lora_B.default.weight"),
    Spelling(".lora_A", ".lora_B"),
    *(Spelling(f"{word}.down.weight", f"{word}.up.weight") for word in ("_lora", ".lora", ".lora_linear_layer")),
)

_LOHA = {"hada_w1_a", "hada_w1_b", "hada_w2_a", "hada_w2_b"}
_LOKR_SMALL = ({"lokr_w1"}, {"lokr_w1_a", "lokr_w1_b"})
_LOKR_LARGE = ({"lokr_w2"}, {"lokr_w2_a", "lokr_w2_b"}, {"lokr_w2_a", "lokr_w2_b", "lokr_t2"})
_BIASES = ("diff_b", "b_norm")
# The sets of tensors that make up an entry of each algorithm.
_FORMS = {
    "LoRA": [{DOWN, UP}, {DOWN, UP, MID}],
    "LoHa": [_LOHA, _LOHA | {"hada_t1", "hada_t2"}],
    "LoKr": [small | large for small in _LOKR_SMALL for large in _LOKR_LARGE],
    "difference": [{"diff"}, {"w_norm"}, *({name} for name in _BIASES)],
    "OFT": [{"oft_blocks"}, {"oft_blocks", "rescale"}],
    "GLoRA": [{"a1.weight", "a2.weight", "b1.weight", "b2.weight"}],
    "replacement": [{"set_weight"}],
}
# Beside any form, these make it another algorithm.
_MODIFIERS = {"dora_scale": "DoRA", "reshape_weight": "widening LoRA"}
_ADDITIVE = ("LoRA", "LoHa", "LoKr", "difference")
_NAMES = {"alpha", *_MODIFIERS, *(name for forms in _FORMS.values() for form in forms for name in form)}
# The Tucker cores of LoHa and LoKr, and the pair of factors that each stands between.
_TUCKER_CORES = {"hada_t1": "hada_w1", "hada_t2": "hada_w2", "lokr_t2": "lokr_w2"}


@dataclass(frozen=True, eq=False)
class Entry:
    """All that one file holds for one weight, or for one bias."""

    file: str
    key: str  # what its tensors' keys start with
    algorithm: str
    tensors: Mapping[str, Tensor]  # by the rest of their keys, as kohya spells those
    spelling: Spelling

    def __str__(self) -> str:
        return f"{self.key} in {self.file}"

    @property
    def is_bias(self) -> bool:
        return any(name in self.tensors for name in _BIASES)

    @property
    def is_additive(self) -> bool:
        """Whether it adds a change to the weight that does not depend on the weight."""
        return self.algorithm in _ADDITIVE


def read_entries(file: str, tensors: Mapping[str, Tensor]) -> tuple[list[Entry], list[str]]:
    """The file's entries, and the keys of the tensors that belong to none."""
    groups: dict[tuple[str, bool], dict[str, Tensor]] = {}
    spellings: dict[str, Spelling] = {}
    others = []
    for full_key, tensor in tensors.items():
        parsed = _parse(full_key)
        if parsed is None:
            others.append(full_key)
            continue
        key, name, spelling = parsed
        groups.setdefault((key, name in _BIASES), {})[name] = tensor
        if name == UP:
            spellings[key] = spelling

    entries = []
    for (key, _), group in groups.items():
        if group.keys() == {"alpha"}:
            others.append(f"{key}.alpha")
        else:
            entries.append(Entry(file, key, _algorithm(file, key, group), group, spellings.get(key, KOHYA)))
    if not entries:
        example = f", only tensors such as {min(others)}" if others else ""
        raise ValueError(f"{file} holds no adapter that Load LoRA reads{example}.")

    # Such a tensor is a part of its layer's adapter, which would do something else without it.
    layers = tuple(f"{entry.key}." for entry in entries)
    for other in others:
        if other.startswith(layers) and not other.endswith(".alpha"):
            raise ValueError(f"{file} has {other}, a part of an adapter that neither Load LoRA nor Graft reads.")
    return entries, others


def _parse(full_key: str) -> tuple[str, str, Spelling] | None:
    """The layer's key, the tensor's name, and how the file spells it."""
    for spelling in _SPELLINGS:
        for name in _NAMES if spelling == KOHYA else (DOWN, UP):
            suffix = spelling.suffix(name)
            if full_key.endswith(suffix):
                return full_key.removesuffix(suffix), name, spelling
    return None


def _algorithm(file: str, key: str, tensors: Mapping[str, Tensor]) -> str:
    form = tensors.keys() - {"alpha", *_MODIFIERS}
    for algorithm, forms in _FORMS.items():
        if form in forms:
            return next((name for modifier, name in _MODIFIERS.items() if modifier in tensors), algorithm)
    raise ValueError(f"{key} in {file} has {', '.join(sorted(tensors))}, which is not one whole adapter.")


def simplified(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The same change to the weight in the form that Graft trains: fp32, no Tucker cores, LoKr's small matrix whole."""
    values: dict[str, Any] = {
        name: value.float() if isinstance(value, Tensor) else value for name, value in entry.items()
    }
    if "alpha" in values:
        values["alpha"] = float(values["alpha"])

    if MID in values:
        values[DOWN] = absorb_core(values.pop(MID), values[DOWN].flatten(1))

    if "lokr_w1_a" in values:
        up = values.pop("lokr_w1_a")
        down = values.pop("lokr_w1_b")
        rank = len(down)
        # If the large matrix is whole, alpha is relative to the small one's rank, which is about to be lost.
        scale = values.pop("alpha", rank) / rank if "lokr_w2" in values else 1
        values["lokr_w1"] = up @ down * scale

    for core, factors in _TUCKER_CORES.items():
        if core in values:
            values[f"{factors}_b"] = absorb_core(values.pop(core), values[f"{factors}_b"]).flatten(1)
            values[f"{factors}_a"] = values[f"{factors}_a"].T  # beside a core it is stored as [rank, out]
    return values
