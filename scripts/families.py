"""Writes docs/families.md: every family that ComfyUI detects, and how it does in the checks at small size."""

import sys

from bootstrap import ROOT

_MAX_GRADIENT_ERROR = 1e-3
_MAX_ROUND_TRIP_ERROR = 1e-4

_PAGE = """# Model families

Graft has no list of supported models: it trains any denoiser that ComfyUI can sample. Each of the {total} families that
ComfyUI {version} detects is either checked or refused. A dagger (†) marks those that ComfyUI {oldest} lacks.
`python scripts/dev.py generate families` makes this page, with `COMFYUI_DIR` set to a ComfyUI that has them all.

## Checked ({checked_count})

A family is checked on the CPU, as a small model of ComfyUI's own classes with random weights. *Gradient* is
the gap to finite differences with every block recomputed, and passes under 1e-3. *Round trip* is the gap between
the trained model and the stock loader's with the saved file, and passes under 1e-4. The checks start from latents and
conditioning of the right shapes, so they say nothing of a family's encoders or of what its real weights learn.

| Family | Gradient | Round trip | Result |
| --- | --- | --- | --- |
{checked}

## Refused ({refused_count})

Train LoRA stops on these before it does any work.

| Family | Why |
| --- | --- |
{refused}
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


def _label(class_name: str) -> str:
    import zoo_families

    return f"{class_name} †" if class_name in zoo_families.NEWER_CLASSES else class_name


def _checked_rows() -> list[str]:
    """A family with several models in the zoo gets the worst of their figures."""
    import zoo

    errors: dict[str, list[tuple[float, float]]] = {}
    for name, family in zoo.FAMILIES.items():
        errors.setdefault(family.model, []).append(_check(name))

    rows = []
    for class_name in sorted(errors, key=str.lower):
        gradient = max(error for error, _ in errors[class_name])
        round_trip = max(error for _, error in errors[class_name])
        passes = gradient < _MAX_GRADIENT_ERROR and round_trip < _MAX_ROUND_TRIP_ERROR
        rows.append(f"| {_label(class_name)} | {gradient:.0e} | {round_trip:.0e} | {'passes' if passes else 'FAILS'} |")
    return rows


def _refused_rows() -> list[str]:
    """Exits if a family is neither in the zoo nor refused."""
    import zoo_refused

    rows = []
    for class_name in zoo_refused.classes_without_a_row():
        message = zoo_refused.refusal(class_name)
        if message is None:
            sys.exit(f"{class_name} is neither checked nor refused. Add it to the zoo, or to host/refusals.py.")
        reason = message.partition(". ")[2]
        rows.append(f"| {_label(class_name)} | {reason} |")
    return rows


def main() -> None:
    sys.path.append(str(ROOT / "tests" / "support"))
    import comfy.supported_models
    import zoo_families

    from graft.host.version import OLDEST, comfyui_version, dotted

    refused = _refused_rows()
    if zoo_families.FAMILIES.keys() != zoo_families.ROWS.keys():
        print(f"ComfyUI {comfyui_version()} lacks some of the families, so docs/families.md is left as it is.")
        return
    checked = _checked_rows()
    page = _PAGE.format(
        total=len(comfy.supported_models.models),
        version=comfyui_version(),
        oldest=dotted(OLDEST),
        checked_count=len(checked),
        checked="\n".join(checked),
        refused_count=len(refused),
        refused="\n".join(refused),
    )
    (ROOT / "docs" / "families.md").write_text(page, "utf-8")
