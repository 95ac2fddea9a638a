"""Runs a search's trials as steps of the run itself, so that they are saved, resumed and shared among ranks as any."""

import math
from statistics import fmean

from ...training.divergence import DIVERGED
from ...training.loop import Callback, Step
from ...training.search_state import Overrides, SearchState
from ...training.trainer import Trainer
from ...training.tuning.probe import Probe
from ...training.tuning.switching import switch_to
from ...training.validation import finite_or_none
from .candidates import candidates_of
from .judge import Judge, Reporter
from .ladder import Result
from .plan import Leg, Plan, Trial

# A rate trial is shorter than most warm-ups, under which it would try another rate than it is said to.
_WITHOUT_SCHEDULE = {"optimizer.warmup_steps": 0, "optimizer.warmup_share": 0, "optimizer.schedule": "constant"}


class Trials(Callback):
    """At the end of each leg it scores the trial, sets it aside, and gives the trainer the next."""

    def __init__(self, trainer: Trainer, probe: Probe, judge: Judge, reporter: Reporter) -> None:
        if trainer.search is None:
            trainer.search = SearchState(trainer.steps_done, trainer.settings.steps)
        self._state = trainer.search
        self._trainer = trainer
        self._probe = probe
        self._judge = judge
        self._reporter = reporter
        self._candidates = candidates_of(trainer.own_settings)

    def on_start(self, trainer: Trainer) -> None:
        trainer.stop_text_training_when_due()  # before any weights are scored or set aside
        if self._state.settled_at is not None:
            return
        if self._state.origin is None:
            self._begin()
        self._go_on()

    def on_step(self, trainer: Trainer, step: Step) -> None:
        if self._state.settled_at is not None:
            return
        if step.loss is not None:
            self._state.training_losses.append(step.loss)
        trainer.monitor.forget_bad_steps()  # a trial that diverges just loses
        self._go_on()

    def on_end(self, trainer: Trainer) -> None:
        """After Finish, or with fewer `steps` than the trials were planned for. The lowest loss so far wins."""
        state = self._state
        if state.settled_at is not None:
            return
        self._finish_leg()
        latest = self._latest_results()
        leg, _ = min((latest[number] for number in state.waiting), key=lambda pair: pair[1])
        self._settle(leg.as_winner)

    def _begin(self) -> None:
        trainer = self._trainer
        state = self._state
        loss = self._judge.loss()
        if not math.isfinite(loss):
            raise RuntimeError(
                "The loss on the held-out pictures is not finite before any training. Most likely the model overflows "
                "in fp16 (try ComfyUI's --bf16-unet or --fp32-unet), or those pictures are damaged."
            )
        self._judge.record(loss)
        self._reporter.record(trainer.steps_done, search_start=loss)

        rate = trainer.optimizers.learning_rate
        usual_rate = trainer.optimizers.usual_rate
        if rate and usual_rate:
            state.first_rate = rate / usual_rate
        elif rate and self._candidates[0].finds_rate:
            self._reporter.notify("`learning_rate` is not used, since the search starts SGD from its first gradient.")
        state.start_loss = loss
        state.origin = trainer.snapshot()

    def _go_on(self) -> None:
        state = self._state
        if state.leg_ends_at is not None:
            if self._trainer.steps_done < state.leg_ends_at:
                return
            self._finish_leg()
        legs, winner = self._replay()
        if winner:
            self._settle(winner)
        else:
            self._start_leg(legs[-1])

    def _replay(self) -> tuple[list[Leg], Trial | None]:
        state = self._state
        settings = self._trainer.settings.search
        assert settings
        budget = round(settings.budget * (state.steps - state.first_step))
        plan = Plan(self._candidates, budget, state.first_rate, state.start_loss)
        return plan.replay(map(Result._make, state.results))

    def _latest_results(self) -> dict[int, tuple[Leg, float]]:
        """Each trial's last leg and its held-out loss, by the trial's number."""
        legs, _ = self._replay()
        return {leg.trial.number: (leg, loss) for leg, (loss, _) in zip(legs, self._state.results, strict=False)}

    def _start_leg(self, leg: Leg) -> None:
        state = self._state
        self._load(leg.trial, _WITHOUT_SCHEDULE if leg.finds_rate else {})
        state.waiting = {number: snapshot for number, snapshot in state.waiting.items() if number in leg.rivals}
        state.leg_ends_at = self._trainer.steps_done + leg.steps
        state.training_losses = []
        self._record(leg.trial, rivals=sorted(leg.rivals))
        self._plan_memory()

    def _finish_leg(self) -> None:
        state = self._state
        legs, _ = self._replay()
        trial = legs[-1].trial
        loss = self._judge.loss()
        state.waiting[trial.number] = self._trainer.snapshot()
        state.results.append((loss, fmean(state.training_losses or [math.inf])))
        state.leg_ends_at = None
        self._record(trial, score=finite_or_none(loss))

    def _settle(self, winner: Trial) -> None:
        state = self._state
        trainer = self._trainer
        _, loss = self._latest_results().get(winner.number, (None, math.inf))
        if loss > DIVERGED * state.start_loss:  # no trial was any good, so only its rate is kept
            state.waiting = {}
            loss = state.start_loss
        self._load(winner, {})
        state.best = [self._judge.scored(loss)]
        state.settled_at = state.scored_at = trainer.steps_done
        state.origin = None
        state.waiting = {}

        rate = trainer.optimizers.learning_rate
        outcome = {"settings": trainer.overrides, "rate_factor": winner.rate_factor, "rate": rate}
        self._reporter.record(trainer.steps_done, winner=winner.number, **outcome)
        if state.results:
            found_rate = f"a learning rate of {rate:.2g}" if rate and winner.candidate.finds_rate else ""
            chosen = ", with ".join(filter(None, [str(winner.candidate), found_rate])) or "its own rate"
            self._reporter.notify(f"Trial {winner.number} has won the search. The run goes on from it: {chosen}.")
        else:
            self._reporter.notify("The search has no rate to find and nothing to compare, so it runs no trials.")
        self._plan_memory()

    def _load(self, trial: Trial, more_overrides: Overrides) -> None:
        """Its weights and optimiser as they were set aside, or else new ones."""
        state = self._state
        trainer = self._trainer
        overrides = {**trial.candidate.overrides, **more_overrides}
        if trial.candidate.finds_rate:
            overrides["learning_rate"] = 0
        if trial.number in state.waiting:
            trainer.restore({**state.waiting[trial.number], "overrides": overrides})
        else:
            assert state.origin
            trainer.restore(state.origin)
            trainer.start_with(overrides)
        trainer.optimizers.rate_factor = trial.rate_factor

    def _plan_memory(self) -> None:
        """Another adapter or optimiser takes other bytes."""
        if self._candidates[0].values or len(self._candidates) > 1:
            switch_to(self._trainer.model.network.executor.plan, self._trainer, self._probe)

    def _record(self, trial: Trial, **values: object) -> None:
        trainer = self._trainer
        assert self._state.origin
        self._reporter.record(
            trainer.steps_done,
            trial=trial.number,
            candidate=str(trial.candidate),
            rate=trainer.optimizers.learning_rate,
            trial_steps=trainer.position - self._state.origin["position"],
            **values,
        )
