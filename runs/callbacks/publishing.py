"""Puts the finished adapter where Load LoRA lists it."""

import re

from ...storage import write_whole
from ...training.trainer import Trainer
from ..metrics import best_checkpoint
from ..run import Published, within_output
from ..store import RunStore
from .base import RunCallback


class Publishing(RunCallback):
    def on_end(self, trainer: Trainer) -> None:
        run = self.run
        if run.metrics.at(trainer.steps_done, "finished") != trainer.settings.steps:
            run.metrics.add(trainer.steps_done, finished=trainer.settings.steps)
        with trainer.optimizers.averaged():
            final = run.job.exporter.final(run.metadata())

        store = RunStore()
        path = store.publish("loras", run.folder.name, final.adapter.content())
        paths = [path]
        sentences = [f"Saved {within_output(path)}."]

        if final.reduction_error is not None:
            rank = trainer.settings.adapter.reduce_to_rank
            sentences.append(f"Reduced to rank {rank}, its change to the weights is {final.reduction_error:.1%} off.")
        if final.embedding:
            name = re.sub(r"[\s()\[\],]", "_", path.stem)  # in a prompt, any of these would end the name
            embedding_path = store.publish("embeddings", name, final.embedding.content())
            paths.append(embedding_path)
            sentences.append(f"In prompts, write embedding:{embedding_path.stem} for the trigger word.")
        if final.for_diffusers:
            copy_path = run.folder.path / f"{path.stem}_diffusers.safetensors"
            write_whole(copy_path, final.for_diffusers.content())
            sentences.append(f"The copy for diffusers is {within_output(copy_path)}.")
        best = best_checkpoint(run.folder, run.metrics.records)
        if best is not None:
            sentences.append(f"The checkpoint with the lowest validation loss is step {best:,}.")

        run.published = Published(final, paths)
        run.notify(" ".join(sentences))
