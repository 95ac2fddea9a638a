"""Writes docs/families.md: every family that ComfyUI detects, and how it does in the checks at small size."""

import inspect
import re
import sys
from typing import Any

from bootstrap import ROOT

_HEAD = """# Model families

Graft has no list of supported models: it trains whatever ComfyUI can sample. This page says which of the
{total} families that ComfyUI {version} detects have been checked. `python scripts/dev.py generate families` makes it.

A family is checked on the CPU, as a small model of ComfyUI's own classes with random weights. *Gradient* is
the gap to finite differences with every block recomputed, and passes under 1e-3. *Round trip* is the gap between
the trained model and the stock loader's with the saved file, and passes under 1e-4.
"""


def _check(name: str) -> tuple[float, float]:
    import kit
    import torch

    from graft.adapters.export import export

    model, (sample, noisy) = kit.model(name), kit.one_sample(name)
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        kit.recompute(trainable, True)
        items = kit.batch(trainable, kit.data(name, 1))
        slope = kit.slope_error(trainable, items, kit.gradients(trainable, items)[1])
        trained, tensors = (
            kit.graft_denoised(trainable, sample, noisy, 0.6),
            export(trainable.network.adapters, torch.float32),
        )
    return slope, kit.distance(kit.stock_denoised(kit.apply_adapter(model, tensors), sample, noisy, 0.6), trained)


def _has_no_noise(config: Any) -> bool:
    import comfy.model_base

    names = re.findall(r"model_base\.(\w+)\(", inspect.getsource(config.get_model))
    kinds = (inspect.signature(getattr(comfy.model_base, name)).parameters.get("model_type") for name in names)
    return any(kind and "IMG_TO_IMG" in str(kind.default) for kind in kinds)


def main() -> None:
    sys.path.append(str(ROOT / "tests" / "support"))
    import comfy.supported_models
    import zoo

    from graft.host.version import comfyui_version

    found: dict[str, tuple[float, ...]] = {}
    for name, family in zoo.FAMILIES.items():
        found[family.model] = tuple(map(max, _check(name), found.get(family.model, (0, 0))))
    configs = {config.__name__: config for config in comfy.supported_models.models}
    refused = sorted(name for name, config in configs.items() if _has_no_noise(config))
    untried = sorted(configs.keys() - found.keys() - set(refused), key=str.lower)
    rows = [
        f"| {name} | {slope:.0e} | {trip:.0e} | {'passes' if slope < 1e-3 and trip < 1e-4 else 'FAILS'} |"
        for name, (slope, trip) in sorted(found.items())
    ]
    parents = {name: next((k.__name__ for k in configs[name].__mro__ if k.__name__ in found), "") for name in untried}
    lines = [
        _HEAD.format(total=len(configs), version=comfyui_version()),
        f"## Checked ({len(found)})\n\n| Family | Gradient | Round trip | Result |\n| --- | --- | --- | --- |",
        *rows,
        f"\n## Refused ({len(refused)})\n\n| Family | Why |\n| --- | --- |",
        *(
            f"| {name} | It maps one picture to another without noise, so there is no denoising loss. |"
            for name in refused
        ),
        f"\n## Not tried ({len(untried)})\n\nSome of these detect, segment or measure, and are no diffusion models.\n",
        "| Family | A variant of this checked one |\n| --- | --- |",
        *(f"| {name} | {parent} |" for name, parent in parents.items()),
    ]
    (ROOT / "docs" / "families.md").write_text("\n".join(lines) + "\n", "utf-8")
