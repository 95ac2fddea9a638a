"""Puts the finished adapter where Load LoRA lists it."""

from ...storage import write_whole
from ...training.trainer import Trainer
from ..metrics import beats_model_alone, best_checkpoint
from ..run import Published, within_output
from ..store import RunStore
from .base import RunCallback


class Publishing(RunCallback):
    def on_end(self, trainer: Trainer) -> None:
        run = self.run
        step = trainer.steps_done
        if not run.is_past_steps and run.metrics.at(step, "finished") != trainer.settings.steps:
            run.metrics.add(step, finished=trainer.settings.steps)
        with run.live.doing("Saving the adapter"):
            self._publish(trainer)

    def _publish(self, trainer: Trainer) -> None:
        run = self.run
        with trainer.optimizers.averaged():
            final = run.job.exporter.final(run.metadata())

        store = RunStore()
        content = final.adapter.content()
        path = store.publish_adapter(run.folder.name, trainer.steps_done, content, is_final=not run.is_past_steps)
        contents = {path: content}
        if run.metrics.latest.get("published") != within_output(path):
            run.metrics.add(run.metrics.step, published=within_output(path))
        sentences = [f"Saved {within_output(path)}."]

        if final.reduction_error is not None:
            rank = trainer.settings.adapter.reduce_to_rank
            sentences.append(f"Reduced to rank {rank}, its change to the weights is {final.reduction_error:.1%} off.")
        if final.embedding:
            embedding = final.embedding.content()
            embedding_path = store.publish_embedding(path.stem, embedding)
            contents[embedding_path] = embedding
            sentences.append(f"In prompts, write embedding:{embedding_path.stem} for the trigger word.")
        if final.for_diffusers:
            copy_path = run.folder.path / f"{path.stem}_diffusers.safetensors"
            write_whole(copy_path, final.for_diffusers.content())
            sentences.append(f"The copy for diffusers is {within_output(copy_path)}.")
        best = best_checkpoint(run.folder, run.metrics.records)
        if beats_model_alone(run.metrics.records, best) is False:
            sentences.append("No checkpoint has a lower validation loss than the model alone.")
        elif best is not None:
            sentences.append(f"The checkpoint with the lowest validation loss is step {best:,}.")

        run.published = Published(final, contents)
        run.notify(" ".join(sentences))
