"""A run's presence on disk and in the editor: everything that watches the loop."""

import errno
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from ..dataset.data import Data
from ..host import folders
from ..host.progress import log, running_node
from ..offload.plan import Plan
from ..sampling.previews import Previews, render
from ..storage import write_whole
from ..training.context import TrainingContext
from ..training.distributed import TEAM
from ..training.trainer import Diverged, Stepper
from ..training.validation import validation_loss
from .checkpoints import Checkpoints, latest_state
from .export import Saver
from .folder import file_name
from .identity import Identity
from .live import Live, announced
from .metadata import metadata
from .metrics import Metrics, best_checkpoint
from .report import Report
from .store import RunStore


class Run:
    def __init__(
        self, context: TrainingContext, stepper: Stepper, data: Data, identity: Identity, previews: Previews | None
    ) -> None:
        self._context, self._stepper, self._data = context, stepper, data
        self._settings, self._identity, self._previews = context.settings, identity, previews
        self._runs = RunStore()
        self._saver = Saver(context)
        self._saved = 0
        self._plan: Plan | None = None
        self.finished = False

    @contextmanager
    def opened(self, prepare: Callable[[], None]) -> Iterator[None]:
        """Resumes on the way in, and then calls `prepare` if steps remain.

        On the way out, by any route, what has been learnt is on disk.
        """
        settings, stepper = self._settings, self._stepper
        with ExitStack() as stack:
            stack.enter_context(_explaining_a_full_disk())
            self.folder, note = stack.enter_context(
                self._runs.claim(file_name(settings.name), self._identity, settings.steps, self._context.ranks)
            )
            if state := latest_state(self.folder):
                stepper.load(state)
                note = f"Continuing {self.folder.name} from step {stepper.done:,}."
            self._saved = self._last_whole()
            self._checkpoints = Checkpoints(self.folder, settings.keep_checkpoints, stepper.checkpoint_bytes)
            stack.callback(self._checkpoints.close)
            self.metrics, self._report = Metrics(self.folder.metrics, stepper.done), Report(self.folder)
            stack.callback(self.metrics.close)
            self.finished = (
                stepper.done == settings.steps or self.metrics.at(stepper.done, "finished") == settings.steps
            )
            TEAM.from_leader((state, self.finished))
            del state
            live = Live(("save", "preview", "finish") if self._previews else ("save", "finish"))
            self._live = stack.enter_context(announced(self.folder.name, running_node(), live))
            try:
                if not self.finished:
                    prepare()
                self._describe()
                if note:
                    self.tell(note)
                self._validate()
                self._save()  # in case a kill came between the state and its adapter
                self._preview()
                yield
                self._conclude()
            except BaseException as error:  # Cancel is no Exception
                self._rescue(error)
                raise

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def losses(self) -> list[float]:
        return self.metrics.losses()

    def after_step(self, loss: float | None, seconds: float) -> None:
        done, settings, live = self._stepper.done, self._settings, self._live
        self.metrics.add(done, loss=loss, seconds=round(seconds, 4))
        if names := self._stepper.skipped_on:
            self.tell(f"Step {done:,} was skipped, because the loss or its gradient was not finite on {names}.")
        self._checkpoints.check()
        self._describe()
        due = bool(settings.save_every) and done % settings.save_every == 0
        if live.take("save") or due:
            self._validate()
            self._save()
        every = self._previews and self._previews.settings.every
        if live.take("preview") or (done % every == 0 if every else due):
            self._preview()
        self.finished = live.take("finish") or done == settings.steps

    def _describe(self) -> None:
        if self._context.executor.plan is not self._plan:
            self._plan = self._context.executor.plan
            summary = f"{self._context.describe()}, {self._stepper.describe()}."
            if self._context.left_out:
                summary += f" Left out, as for sampling only: {', '.join(self._context.left_out)}."
            log(summary)
            self.metrics.add(self._stepper.done, steps=self._settings.steps, summary=summary)

    def _validate(self) -> None:
        done = self._stepper.done
        if self._data.with_role("validation") and self.metrics.at(done, "validation") is None:
            with self._stepper.optimizers.averaged():
                loss = self._context.memory.fitting(partial(validation_loss, self._context, self._data))
            self.metrics.add(done, validation=loss)

    def _preview(self) -> None:
        done, previews = self._stepper.done, self._previews
        if previews is None or self.metrics.at(done, "preview_key") == previews.key:
            return
        try:
            with self._stepper.optimizers.averaged():
                made = render(self._context, previews, self.folder.previews, done)
        except Exception as error:  # no picture is worth a run
            logging.exception("Graft: a preview failed")
            self.tell(f"The preview at step {done:,} failed, and training goes on: {error}")
        else:
            self.metrics.add(done, previews=made, preview_key=previews.key)

    def _metadata(self) -> dict[str, str]:
        context, stepper = self._context, self._stepper
        about = context.denoiser.lineage, self._data, self._settings, context.sources, stepper.optimizers.rate
        return metadata(self.folder.name, *about) | {"ss_steps": str(stepper.done)}

    def _last_whole(self) -> int:
        return max(self.folder.states().keys() & self.folder.checkpoints().keys(), default=0)

    def _save(self) -> None:
        if self._saved != self._stepper.done and self._stepper.sound:
            records, done = self.metrics.records.copy(), self._stepper.done
            with self._stepper.optimizers.averaged():
                embedding, adapter = self._saver.embedding(), self._saver.checkpoint(self._metadata())
            path = self.folder.checkpoint(done)
            files = ({self.folder.embedding(path): embedding} if embedding else {}) | {path: adapter}
            self._checkpoints.save(self._stepper.state(), files, records, partial(self._report.write, records))
            self._saved = self._stepper.done

    def _conclude(self) -> None:
        self._stepper.check_something_was_learnt()
        done, steps = self._stepper.done, self._settings.steps
        self._validate()
        self._save()
        self._checkpoints.check(wait=True)
        if self.metrics.at(done, "finished") != steps:
            self.metrics.add(done, finished=steps)
        self._publish()
        self._preview()
        self._report.write(self.metrics.records)

    def _rescue(self, error: BaseException) -> None:
        self._checkpoints.free_reserve()
        with suppress(OSError):  # `error` is the one to report
            self._checkpoints.check(wait=True)
        self._saved = self._last_whole()
        try:
            if isinstance(error, Diverged):
                self._checkpoints.discard_from(error.step)
            else:
                self._save()
                self._checkpoints.check(wait=True)
        except Exception:
            logging.exception("Graft: the last checkpoint could not be written")
        if kept := self.folder.checkpoints():
            with suppress(OSError):
                self.tell(
                    f"Stopped. The latest checkpoint is {_within_output(kept[max(kept)])}. Run again to continue."
                )

    def _publish(self) -> None:
        with self._stepper.optimizers.averaged():
            self.final = final = self._saver.final(self._metadata())
        self._checkpoints.free_reserve()
        self.files = [file := self._runs.publish("loras", self.folder.name, final.file.content())]
        note = final.note
        if final.embedding:  # a prompt's syntax ends its name at any of these
            self.files.append(
                self._runs.publish("embeddings", re.sub(r"[\s()\[\],]", "_", file.stem), final.embedding.content())
            )
            note += f" In prompts, write embedding:{self.files[1].stem} for the trigger word."
        if final.for_diffusers:
            copy = self.folder.path / f"{file.stem}_diffusers.safetensors"
            write_whole(copy, final.for_diffusers.content())
            note += f" The copy for diffusers is {_within_output(copy)}."
        best = best_checkpoint(self.folder, self.metrics.records)
        advice = "" if best is None else f" The checkpoint with the lowest validation loss is step {best:,}."
        self.tell(f"Saved {_within_output(file)}.{note}{advice}")

    def tell(self, text: str) -> None:
        log(text)
        self.metrics.add(self._stepper.done, note=text)


class Follower:
    """In place of a `Run`, on every rank but the first. It writes nothing."""

    def __init__(self, context: TrainingContext, stepper: Stepper) -> None:
        self._context, self._stepper, self._saver = context, stepper, Saver(context)
        self.files: list[Path] = []
        self.losses: list[float] = []
        self.name, self.tell = context.settings.name, log

    @contextmanager
    def opened(self, prepare: Callable[[], None]) -> Iterator[None]:
        state, self.finished = TEAM.from_leader(None)
        if state:
            self._stepper.load(state)
        del state
        if not self.finished:
            prepare()
        yield
        with self._stepper.optimizers.averaged():
            self.final = self._saver.final({})

    def after_step(self, loss: float | None, seconds: float) -> None:
        self.losses += [] if loss is None else [loss]
        self.finished = self._stepper.done == self._context.settings.steps


def _within_output(path: Path) -> str:
    return path.relative_to(folders.output()).as_posix()


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(f"The disk with {folders.output()} is full. Make room and run again to continue.") from error
