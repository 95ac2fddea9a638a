"""What becomes of each file: it is a sample, something that goes with one, or a table, or it is not used."""

from ..items import Dataset, Skip, Use
from ..media.plan import Plan


def account(dataset: Dataset, plan: Plan) -> dict[str, Use | Skip]:
    """By the file's name. One that has two uses counts as a sample, if it is one."""
    items = dict.fromkeys(cut.item for cut in plan.cuts)
    uses: dict[str, Use | Skip] = {item.name: "sample" for item in items}
    heard = {cut.item for cut in plan.cuts if cut.has_sound}
    for item in items:
        for name, use in item.companions:
            if use == "soundtrack" and item not in heard:
                uses.setdefault(name, Skip(name, f"it is the soundtrack of {item.name}, whose sound is not used"))
            else:
                uses.setdefault(name, use)
    for name in dataset.tables:
        uses.setdefault(name, "table")

    for skip in plan.skipped:
        uses.setdefault(skip.name, skip)
    for item in dataset.items:
        for name, _ in item.companions:
            if name not in uses:
                uses[name] = Skip(name, f"it goes with {item.name}, which is not used", expected=True)
    for skip in dataset.skipped:
        uses.setdefault(skip.name, skip)
    return uses
