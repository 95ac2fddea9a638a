"""An optimiser's arguments as text, as in kohya's `optimizer_args`: d_coef=2 betas=0.9,0.99 "decouple=True"."""

import difflib
import inspect
import re
from collections.abc import Mapping

type Scalar = bool | float | str | None
type Value = Scalar | tuple[Scalar, ...]

MOST_CHARACTERS = 2000

_KEY = re.compile(r"\b([A-Za-z_]\w*)\s*=")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf", re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z_]\w*")
_CONSTANTS = {"true": True, "false": False, "none": None}
_BETWEEN_PAIRS = " \t\r\n,\"'"


def parse_arguments(text: str) -> dict[str, Value]:
    """Every number is a float, and values with commas between them are a tuple. Raises ValueError."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"The optimiser's `arguments` have {len(text):,} characters. The most is {MOST_CHARACTERS:,}.")
    before, *pairs = _KEY.split(text)
    if before.strip(_BETWEEN_PAIRS):
        raise _unreadable(before)

    arguments: dict[str, Value] = {}
    for key, written in zip(pairs[::2], pairs[1::2], strict=True):
        if key in arguments:
            raise ValueError(f"The optimiser's `arguments` give `{key}` twice.")
        try:
            arguments[key] = _value(written.strip(_BETWEEN_PAIRS))
        except ValueError:
            raise _unreadable(f"{key}={written}") from None
    return arguments


def format_arguments(arguments: Mapping[str, Value]) -> str:
    """The one spelling of these arguments. A run's identity holds it, so it is part of the stored format."""
    return " ".join(f"{key}={_text(value)}" for key, value in sorted(arguments.items()))


def for_signature(arguments: Mapping[str, Value], library: type, name: str) -> dict[str, object]:
    """The arguments in the types that this class takes. Raises ValueError for one that it does not take."""
    parameters = {key: each for key, each in inspect.signature(library).parameters.items() if key != "params"}
    fitted: dict[str, object] = {}
    for key, value in arguments.items():
        if key not in parameters:
            near = difflib.get_close_matches(key.lower(), parameters, n=1)
            advice = f"Did you mean `{near[0]}`?" if near else f"It takes: {', '.join(parameters)}."
            raise ValueError(f"`arguments` has `{key}`, which {name} does not take. {advice}")
        wanted = _mismatch(value, parameters[key])
        if wanted:
            raise ValueError(f"`arguments` has {key}={_text(value)}, but {name} takes {wanted} there.")
        is_count = type(parameters[key].default) is int and isinstance(value, float) and value.is_integer()
        fitted[key] = int(value) if is_count else value  # type: ignore[arg-type]
    return fitted


def _mismatch(value: Value, parameter: inspect.Parameter) -> str | None:
    """What the parameter takes, if the value is something else. Few libraries give types, so its default tells."""
    default = parameter.default
    if isinstance(default, bool):
        return None if isinstance(value, bool) else "True or False"
    if isinstance(default, int | float):
        return None if isinstance(value, float) else "a number"
    if isinstance(default, tuple):
        fits = isinstance(value, tuple) and len(value) == len(default)
        return None if fits else f"{len(default)} numbers with commas between them"
    takes_words = isinstance(default, str) or "str" in str(parameter.annotation)
    return "no word" if isinstance(value, str) and not takes_words else None


def _value(text: str) -> Value:
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1]
    first, *others = (_scalar(part.strip()) for part in text.split(","))
    return (first, *others) if others else first


def _scalar(text: str) -> Scalar:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _NUMBER.fullmatch(text):
        return float(text)
    if _WORD.fullmatch(text):
        return text
    raise ValueError(text)


def _text(value: Value) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _unreadable(part: str) -> ValueError:
    return ValueError(
        f"Graft cannot read {part.strip(_BETWEEN_PAIRS)!r} in the optimiser's `arguments`. "
        "Write them as: d_coef=2 betas=0.9,0.99 decouple=True"
    )
