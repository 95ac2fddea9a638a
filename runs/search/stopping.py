"""After the trials: follows the held-out loss, stops when that no longer improves, and gives the best weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...training.divergence import DIVERGED, MAX_BAD_STEPS
from ...training.loop import Callback, Control, Step
from ...training.search_state import Scored
from ...training.trainer import Trainer
from .judge import Judge, Reporter

_SCORES_IN_A_RUN = 15
_SHORTEST_INTERVAL = 100  # steps between scores
_PATIENCE = 3  # scores in a row that are not the best, after which the run ends
_RATE_CUT = 2  # after each of those before
_KEPT = 3  # of the best weights, to be averaged


class EarlyStopping(Callback):
    def __init__(self, trainer: Trainer, control: Control, judge: Judge, reporter: Reporter) -> None:
        assert trainer.search
        self._state = trainer.search
        self._trainer = trainer
        self._control = control
        self._judge = judge
        self._reporter = reporter

    @property
    def _has_ended(self) -> bool:
        return self._state.ended_for == self._trainer.settings.steps

    def on_start(self, trainer: Trainer) -> None:
        """The run may have been stopped while it was scoring, or between its last checkpoint and its adapter."""
        self._control.should_stop |= self._has_ended
        self._act_if_due()

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self._act_if_due()

    def on_end(self, trainer: Trainer) -> None:
        if not self._has_ended:  # Finish was pressed
            self._score()
            self._end()

    def _act_if_due(self) -> None:
        trainer = self._trainer
        state = self._state
        step = trainer.steps_done
        if state.settled_at is None or self._has_ended:
            return
        interval = max(state.steps // _SCORES_IN_A_RUN, _SHORTEST_INTERVAL)
        is_due = step % interval == 0 and step >= state.settled_at + interval // 2
        is_about_to_fail = len(trainer.monitor.non_finite_steps) == MAX_BAD_STEPS - 1
        is_last = step == trainer.settings.steps
        has_no_way_back = not state.best or state.best[0]["frozen"] < self._judge.frozen_count()

        loss = self._score() if is_due or is_last or is_about_to_fail or has_no_way_back else None
        if is_last or state.misses >= _PATIENCE:
            self._end()
        elif loss is not None:
            self._carry_on(loss)

    def _score(self) -> float | None:
        """None if this step has had its score."""
        state = self._state
        if state.scored_at == self._trainer.steps_done and state.best:
            return None
        scored = self._judge.scored(self._judge.loss())
        # Once a text encoder has stopped training, its earlier weights do not go with the prompts that it has encoded.
        earlier = [other for other in state.best if other["frozen"] == scored["frozen"]]
        state.best = sorted([*earlier, scored], key=lambda entry: entry["loss"])[:_KEPT]
        state.misses = 0 if state.best[0] is scored else state.misses + 1
        state.scored_at = scored["step"]
        return scored["loss"]

    def _carry_on(self, loss: float) -> None:
        trainer = self._trainer
        best = self._state.best[0]
        has_diverged = loss > DIVERGED * best["loss"]
        if has_diverged:
            self._take(best["weights"])
        self._judge.record(best["loss"] if has_diverged else loss)
        if not self._state.misses:
            return
        trainer.optimizers.rate_factor /= _RATE_CUT
        self._reporter.record(trainer.steps_done, rate_factor=trainer.optimizers.rate_factor)
        if has_diverged:
            what = f"has diverged. It goes on from the weights of step {best['step']:,},"
        else:
            what = f"is no better on the held-out pictures than at step {best['step']:,}. It goes on"
        self._reporter.notify(f"At step {trainer.steps_done:,} the run {what} at half the learning rate.")

    def _end(self) -> None:
        """The trainer gets the best weights, so that the last checkpoint, previews and adapter all have them."""
        trainer = self._trainer
        state = self._state
        loss, chosen = self._best_average()
        self._take(_mean(chosen))
        self._judge.record(loss)

        step = trainer.steps_done
        steps = sorted(entry["step"] for entry in chosen)
        if steps != [step]:
            self._reporter.record(step, preview_key=None)  # any previews of this step so far show other weights
        sentences = []
        if state.misses >= _PATIENCE and step < trainer.settings.steps:
            sentences.append(f"The held-out loss no longer improves, so the run ends at step {step:,}.")
        if len(steps) > 1:
            *others, last = (f"{number:,}" for number in steps)
            sentences.append(f"Its adapter is the average of steps {', '.join(others)} and {last}, which scored best.")
        elif steps != [step]:
            sentences.append(f"Its adapter has the weights of step {steps[0]:,}, which scored best.")
        if sentences:
            self._reporter.notify(" ".join(sentences))

        state.best = [self._judge.scored(loss)]
        state.misses = 0  # if `steps` is raised, it gets new chances
        state.ended_for = trainer.settings.steps
        self._control.should_stop = True

    def _best_average(self) -> tuple[float, Sequence[Scored]]:
        """A run that was still improving gains nothing from its earlier weights."""
        best = self._state.best
        options = [(best[0]["loss"], best[:1])]
        if self._state.misses:
            for count in range(2, len(best) + 1):
                options.append((self._judge.loss(_mean(best[:count])), best[:count]))
        return min(options, key=lambda option: option[0])

    def _take(self, weights: Sequence[Tensor]) -> None:
        self._trainer.optimizers.set_weights(dict(zip(self._trainer.model.parameters(), weights, strict=True)))
        self._trainer.monitor.forget_bad_steps()


def _mean(entries: Sequence[Scored]) -> list[Tensor]:
    by_parameter = zip(*(entry["weights"] for entry in entries), strict=True)
    return [torch.stack(values).mean(0) for values in by_parameter]
