"""Writes web/docs/: a help page for each node, with its tables made from the schema."""

from typing import Any

from bootstrap import ROOT

_ADVICE = {
    "GraftLoadDataset": (
        "Type the folder as it is under `datasets` or `input`, or paste its whole path. It may also be the dataset "
        "file of kohya, musubi-tuner, ai-toolkit, OneTrainer or diffusion-pipe. Chain several for other roles."
    ),
    "GraftDatasetFromImages": (
        "For pictures that other nodes make or caption. For a folder, Load Dataset uses less memory."
    ),
    "GraftCaptionDataset": (
        "Each caption is written as soon as it is made, so Cancel loses nothing. Read them in the Graft tab, where "
        "Undo takes them all back. Delete a caption to get a new one. With nothing to do, `clip` is not loaded."
    ),
    "GraftSearchSettings": (
        "Connect it to Train LoRA's `search` as it comes. It holds out a few pictures, unless you give validation "
        "data. The trials count towards `steps`, and the panel lists them. With lists, raise `budget` or `steps`."
    ),
    "GraftDatasetItems": (
        "Connect `images` to any tagger or masker, and its output and `items` to Update Dataset. That takes only the "
        "pictures that are left to do, a few at a time. A preview in between shows the first few."
    ),
    "GraftUpdateDataset": (
        "One Run does the whole dataset. Queueing again does only what is new: added or changed pictures, deleted "
        "results, or all after a change to the nodes in between. Seeds do not count. Undo is in the Graft tab."
    ),
    "GraftUpdateRounds": "Update Dataset adds this node by itself as it runs. Do not add it to a workflow.",
    "GraftPreviewDataset": (
        "Look here before a long run. The report lists problems first, and every file that is not used. "
        "Pink is masked out, and an orange caption has no file."
    ),
    "GraftEncodeDataset": ("Only what has changed is encoded again. The cache is under ComfyUI's user folder."),
    "GraftDatasetFromLatents": (
        "Give each latent one prompt. Text Settings cannot train on this data, which has no captions."
    ),
    "GraftClassImages": ("Broad prompts preserve more than one narrow class does. The first four pictures are shown."),
    "GraftSliderPrompts": (
        "Write both ends as whole prompts. For a slider from pictures, use Load Dataset's role `opposite`."
    ),
    "GraftTrainLora": (
        "If the run stops, queue it again and it continues. Raise `steps` to extend it. Changing anything else that "
        "it learns from starts a new, numbered run. The panel's buttons act when the current step ends."
    ),
    "GraftAdapterSettings": (
        "Inputs that the chosen algorithm does not use are hidden. A name that matches no layer is an error that "
        "lists near ones. The last four inputs save a finished run again without training."
    ),
    "GraftOptimizerSettings": (
        "AdamW8bit needs the package bitsandbytes. Prodigy finds its own rate, so leave it at 0 or 1."
    ),
    "GraftLossSettings": ("After a run, the node shows how often each noise level is trained."),
    "GraftTextSettings": (
        "Connect the CLIP that encoded the dataset. Train LoRA's `clip` output reads the trigger word as the new "
        "token; elsewhere, write `embedding:` and the adapter's name."
    ),
    "GraftPerformanceSettings": ("Most runs need none of this. Changing it continues the same run."),
    "GraftPreviewSettings": ("Previews change nothing that is learnt, and one that fails does not end the run."),
    "GraftLoadCheckpoint": (
        "Use it to try a run that was cancelled, or an earlier step of one that learnt too much. To compare steps in "
        "your own workflow, choose `all` or several, and connect `labels` to Save Image's `filename_prefix`."
    ),
    "GraftExportAdapter": (
        "Choose a run, or up to four LoRA files, and press Run. The node then links to each file that it made. An "
        "average has the sum of its sources' ranks, so set `rank` too."
    ),
    "GraftCompareCheckpoints": ("Every tile has the same seed. The first column is the model alone."),
    "GraftScoreCheckpoints": (
        "Sample `all` checkpoints through Load Run Checkpoint, with a few prompts and one seed. Connect the pictures "
        "and `labels` here. With a vision model and the dataset, a checkpoint that copies wins only if all do."
    ),
    "GraftCheckInstallation": (
        "Connect the MODEL and CLIP that you generate with, and press Run. It compares gradients with finite "
        "differences, streams every block, and loads a trial adapter back as Load LoRA does. Nothing is saved. "
        "Audio and audio-video models need `data`. Paste the report into a bug report."
    ),
    "GraftPracticeModel": (
        "It knows six colours, the shapes circle, square, triangle, star, cross, house, tree, face and flower, and "
        "the backgrounds black, grey, white, sky, navy and mint."
    ),
}


def _cell(text: Any) -> str:
    return str(text or "").replace("|", "\\|").replace("<", "&lt;").replace("*", "\\*")


def _values(socket: Any) -> str:
    if getattr(socket, "default", None) is None:
        return socket.get_io_type() + ", optional" * socket.optional
    options = getattr(socket, "options", None)
    limits = f" ({socket.min:g} to {socket.max:g})" if getattr(socket, "max", None) else ""
    others = (
        [o for o in options if o != socket.default] if options and len(options) < 9 and socket.default != "none" else []
    )
    return ("empty" if socket.default == "" else f"`{socket.default}`") + limits + "".join(f", {o}" for o in others)


def pages() -> dict[str, str]:
    from graft.nodes import load_nodes

    made = {}
    for schema in (node.GET_SCHEMA() for node in load_nodes()):
        lines = [f"# {schema.display_name}", "", schema.description, "", _ADVICE[schema.node_id], ""]
        if schema.inputs:
            rows = (f"| `{i.id}` | {_cell(_values(i))} | {_cell(i.tooltip)} |" for i in schema.inputs)
            lines += ["| Input | Type, or default and range | Meaning |", "| --- | --- | --- |", *rows, ""]
        rows = (
            f"| {o.display_name or o.get_io_type()} | {o.get_io_type()} | {_cell(o.tooltip)} |" for o in schema.outputs
        )
        made[f"{schema.node_id}.md"] = "\n".join([*lines, "| Output | Type | Note |", "| --- | --- | --- |", *rows, ""])
    return made


def main() -> None:
    (folder := ROOT / "web" / "docs").mkdir(exist_ok=True)
    for name, text in pages().items():
        (folder / name).write_text(text, "utf-8")
