"""Records that a run has stopped early, and where it will go on. A run that crashes leaves no such record."""

from contextlib import suppress

from ...training.divergence import Diverged
from ...training.trainer import Trainer
from ..run import within_output
from .base import RunCallback


class Stopping(RunCallback):
    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        run = self.run
        if run.published:  # only its last preview is missing
            return
        is_cancel = not isinstance(error, Exception)
        how = {"stopped": "cancelled"} if is_cancel else {"stopped": "error", "error": str(error)}
        checkpoints = run.folder.checkpoints()
        with suppress(OSError):  # `error` is the one to report
            if trainer.is_on_trial:
                run.notify("Stopped during the search. Run again to continue.")
            elif checkpoints:
                latest = within_output(checkpoints[max(checkpoints)])
                advice = "" if isinstance(error, Diverged) else " Run again to continue."
                run.notify(f"Stopped. The latest checkpoint is {latest}.{advice}")
            run.metrics.add(run.metrics.step, **how)
