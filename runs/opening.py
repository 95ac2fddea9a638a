"""Opens a run on rank 0: finds or makes its folder, and brings the trainer to where the run stands."""

import errno
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import cast

from ..host import folders
from ..host.identity import source_file_name
from ..host.progress import running_node
from ..storage import despite_deletion
from ..training.loop import Control
from ..training.optimizers.optimizer_set import optimizer_state_bytes
from ..training.trainer import Trainer
from ..training.unused import unused_settings
from . import start
from .branch import copy_history
from .checkpoints import CheckpointWriter
from .claim import Claim
from .folder import FORMAT_VERSION, StoredParent, StoredSettings, file_name
from .identity import REVISION, Identity, triggers_of
from .job import Job
from .live import LiveRun, announced
from .metrics import Metrics
from .migration import READING
from .report import Report
from .restart import Restart, explain_new_run
from .run import Run
from .search.inputs import check_trials_can_start
from .state import capture_state
from .store import RunStore

_STATES_IN_A_SEARCH = 3  # for the rate alone: the running trial's, the best one's, and their start


@dataclass(frozen=True)
class _Opened:
    claim: Claim
    start: start.Start
    note: str  # for the user: that the run goes on, and from where
    restart: Restart | None = None
    past_step: int | None = None  # where the run stands, if that is past `steps`


@contextmanager
def open_run(job: Job) -> Iterator[Run]:
    """The other ranks get the trainer's state too."""
    trainer = job.trainer
    settings = trainer.settings
    with ExitStack() as stack:
        stack.enter_context(_explaining_a_full_disk())
        opened = despite_deletion(lambda: _open(job))
        stack.enter_context(closing(opened.claim))
        folder = opened.claim.folder
        step = trainer.steps_done

        checkpoints = CheckpointWriter(folder, settings.keep_checkpoints, _checkpoint_bytes(trainer))
        stack.enter_context(closing(checkpoints))
        metrics = stack.enter_context(closing(Metrics(folder.metrics, opened.past_step or step)))

        # The Finish button ends a run early, and it stays ended until `steps` changes.
        ended_early = metrics.at(step, "finished") == settings.steps
        finished = step == settings.steps or ended_early or opened.past_step is not None
        if trainer.distributed.world_size > 1:
            trainer.distributed.broadcast((capture_state(trainer, opened.start.plan, step) if step else None, finished))

        if not finished:
            metrics.add(step, opened=round(time.time()))
        if opened.restart and opened.restart.offer:
            metrics.add(step, restarted=opened.restart.offer)
        notes = [opened.note]
        if opened.past_step is None:
            notes = [] if finished else [opened.note, opened.start.note, opened.restart.note if opened.restart else ""]

        live = LiveRun(("save", "preview", "finish") if job.previews else ("save", "finish"))
        stack.enter_context(announced(folder.name, running_node(), live))
        yield Run(
            job=job,
            claim=opened.claim,
            metrics=metrics,
            checkpoints=checkpoints,
            report=Report(folder),
            live=live,
            stored_plan=opened.start.plan,
            stored_step=step,
            opening_note=" ".join(filter(None, notes)),
            is_past_steps=opened.past_step is not None,
            control=Control(should_stop=finished),
            resources=stack,
        )


def _open(job: Job) -> _Opened:
    store = RunStore()
    trainer = job.trainer
    name = file_name(trainer.settings.name)
    found = store.find(name, job.recognition, trainer.settings.steps)
    if found and found.step_reached():
        with _released_on_error(store.claim(name, found)) as claim:
            return _continue(job, claim)

    fork = job.recognition.fork
    restart = None if found else explain_new_run(store.under(name), job)
    if fork is None:
        check_trials_can_start(trainer.settings, first_step=0)
        with _released_on_error(store.claim(name, found)) as claim:
            _write_files(job, claim, name, parent=None)
            return _Opened(claim, start.Start(), "", restart)

    # All that can refuse a branch comes before its folder is made.
    parent = fork.folder()
    started = start.branch(trainer, parent, fork.step, job.recognition)
    if trainer.search is None:
        check_trials_can_start(trainer.own_settings, fork.step)
    changes = job.recognition.changes(parent.settings())
    note = f"This branch goes on from step {fork.step:,} of {fork.run}. Changed: {'; '.join(changes) or 'nothing'}."
    if _holds_out_more(job, parent.settings()["identity"]):
        note += " Its parent has trained on pictures that are now held out, so their loss looks too good."
    with _released_on_error(store.claim(name, found)) as claim:
        stored = StoredParent(run=fork.run, step=fork.step, changes=changes, weights=fork.weights())
        _write_files(job, claim, name, stored)
        copy_history(fork, parent, claim.folder)
        return _Opened(claim, started, note, restart)


def _holds_out_more(job: Job, parent: Identity) -> bool:
    if job.trainer.settings.validation_share > cast("float", parent["validation_share"]):
        return True
    return bool(job.choices.held_out) and not parent["validation_share"] and not parent.get("search")


def _continue(job: Job, claim: Claim) -> _Opened:
    trainer = job.trainer
    folder = claim.folder
    stored = folder.settings()
    steps = trainer.settings.steps
    reached = folder.step_reached()
    if reached > steps:
        nearest = min(folder.checkpoints() or folder.states(), key=lambda step: abs(step - steps))
        note = f"{folder.name} is past `steps`, at step {reached:,}. Its nearest checkpoint is step {nearest:,}."
        started = start.go_to(trainer, folder, nearest)
        if trainer.is_on_trial:
            raise ValueError(
                f"{folder.name} is at step {reached:,} of its search, and has no checkpoint yet. Raise `steps` to go "
                "on, or train under another name."
            )
        trainer.search = None  # the checkpoint is published as it is
        return _Opened(claim, started, note, past_step=reached)

    started = start.resume(trainer, folder)
    note = f"Continuing {folder.name} from step {trainer.steps_done:,}. {job.recognition.note(stored)}".strip()
    _write_files(job, claim, stored["name"], stored.get("parent"))
    return _Opened(claim, started, note)


def _write_files(job: Job, claim: Claim, name: str, parent: StoredParent | None) -> None:
    folder = claim.folder
    identity = job.recognition.identity | {REVISION: job.choices.revision}
    context = job.trainer.model.context
    settings = StoredSettings(
        version=FORMAT_VERSION,
        name=name,
        steps=job.trainer.settings.steps,
        ranks=job.choices.ranks,
        identity=identity,
        epoch_samples=job.choices.epoch_samples,
        reading=READING,
        model=context.denoiser.name,
        model_file=source_file_name(context.denoiser.patcher),
        triggers=[trigger for trigger in triggers_of(job.data) if trigger],
        unused=list(unused_settings(identity)),
    )
    if parent:
        settings["parent"] = parent
    claim.write(folder.samples, job.samples_file)  # first, since the settings say that it is there
    claim.write(folder.settings_file, json.dumps(settings, indent=2).encode())
    if job.workflow:
        claim.write(folder.workflow, json.dumps({"version": FORMAT_VERSION, **job.workflow}).encode())


@contextmanager
def _released_on_error(claim: Claim) -> Iterator[Claim]:
    with ExitStack() as stack:
        stack.callback(claim.close)
        yield claim
        stack.pop_all()


def _checkpoint_bytes(trainer: Trainer) -> int:
    """At most: the state and the adapter, with room for their headers."""
    parameters = trainer.model.parameters()
    weights = sum(parameter.nbytes + 2048 for parameter in parameters)
    state = weights + optimizer_state_bytes(parameters, trainer.settings.optimizer)
    states = _STATES_IN_A_SEARCH if trainer.settings.search else 1
    return weights + states * state + 2**20


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(f"The disk with {folders.output()} is full. Make room and run again to continue.") from error
