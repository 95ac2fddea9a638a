"""A run as another trainer's file describes it, in Graft's terms, and what became of each of the file's keys."""

from dataclasses import dataclass, field, replace
from enum import IntEnum, auto

from ..graphs import Node
from ..models import MODELS, Model


class Outcome(IntEnum):
    """If a key gets several, the earliest counts."""

    UNSUPPORTED = auto()  # and so what is learnt changes
    HARMLESS = auto()  # unsupported, with no effect on what is learnt
    MISSING = auto()  # it names a file or folder that is not here
    NEAR = auto()  # mapped, with a difference that the remark states
    MAPPED = auto()
    AUTOMATIC = auto()
    IDLE = auto()  # it does nothing in that trainer either


@dataclass
class Entry:
    """One key of the file."""

    key: str
    value: object
    is_default: bool = False  # the file is silent, and the trainer's default needs a remark
    outcome: Outcome | None = None  # None until a reader knows the key
    remarks: list[str] = field(default_factory=list)

    def judge(self, outcome: Outcome, remark: str) -> None:
        if self.outcome is None or outcome < self.outcome:
            self.outcome = outcome
            self.remarks = [remark]
        elif outcome == self.outcome and outcome <= Outcome.MAPPED and remark not in self.remarks:
            self.remarks.append(remark)


@dataclass(frozen=True)
class Choices:
    """What the user names in place of the recipe's own. Empty leaves it to the recipe."""

    model: str = ""
    dataset: str = ""


@dataclass
class Recipe:
    file: str
    choices: Choices
    trainer: str = ""
    model_name: str = "SD1.5"  # its key in MODELS
    model: Model = MODELS["SD1.5"]
    # By a node's key and its input, such as `train.rank` and `optimizer.ema`. Datasets are `load`, `load_2` and so on.
    settings: dict[str, object] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # the file's key behind a setting, if there is one
    entries: list[Entry] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # what to do or check before running

    def error(self, message: str) -> ValueError:
        return ValueError(f"{self.file}: {message}")

    def choose_model(self, name: str) -> None:
        self.model_name = name
        self.model = MODELS[name]

    def set_loader(self, key: str, loader: Node | None) -> None:
        """None removes it."""
        loaders = {**self.model.loaders, key: loader}
        self.model = replace(self.model, loaders={key: node for key, node in loaders.items() if node})

    def inputs_of(self, node: str) -> dict[str, object]:
        prefix = f"{node}."
        return {name.removeprefix(prefix): value for name, value in self.settings.items() if name.startswith(prefix)}


def dataset_node(number: int) -> str:
    """The key of a Load Dataset, counted from 1."""
    return "load" if number == 1 else f"load_{number}"


def as_words(value: object) -> str:
    """A plain value as people write it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(as_words, value))
    return str(value)
