"""Records each picture's loss for the gallery, and names the pictures that stand out when the run ends."""

from contextlib import suppress

import numpy as np
import torch

from ...dataset.data import Example
from ...dataset.items import first_names
from ...dataset.losses.history import VISIT, History, Picture
from ...dataset.losses.outliers import compare
from ...training.loop import Step
from ...training.sample_errors import SampleError
from ...training.trainer import Trainer
from ...training.validation import picture_of
from ..run import Run
from .base import RunCallback

_MOST_WAITING = 256  # errors that stay on the device, since reading them makes the host wait for it
_NAMES_SHOWN = 5


class PictureLosses(RunCallback):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        pictures = [(example, _picture(example)) for example in run.job.data.with_role("train")]
        self._names = {picture: example.name for example, picture in pictures}
        positions = {picture: position for position, picture in enumerate(self._names)}
        # By a sample's keys. One of another role, or whose caption was dropped, is not among them.
        self._positions = {
            (variant.visual.key, text.key): positions[picture]
            for example, picture in pictures
            for variant in example.variants
            for text in variant.texts
        }
        self._history = History.read(run.folder.picture_losses).continued(list(self._names), run.stored_step)
        self._waiting: list[tuple[int, SampleError]] = []  # each with its step
        self._has_stepped = False

    def on_step(self, trainer: Trainer, step: Step) -> None:
        self._has_stepped = True
        if step.loss is not None and not trainer.is_on_trial:
            self._waiting += [(step.number, error) for error in trainer.model.errors if error.keys in self._positions]
        if self.run.control.should_save:
            self._save()
        elif len(self._waiting) >= _MOST_WAITING:
            self._read_waiting()

    def on_end(self, trainer: Trainer) -> None:
        if not self._has_stepped:
            return
        self._save()
        comparison = compare(self._history)
        if comparison and comparison.flagged:
            names = list(dict.fromkeys(self._names[picture] for picture in comparison.flagged))
            self.run.notify(
                f"Unusual loss: {first_names(names, _NAMES_SHOWN)}. Such a picture may not fit the others, or have a "
                "wrong caption. The gallery has a filter for them."
            )

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        if self._has_stepped and trainer.monitor.last_update:  # the losses of a run that learnt nothing say nothing
            self._save()

    def _save(self) -> None:
        self._read_waiting()
        with suppress(OSError):  # a full disk is for the checkpoint to report
            self._history.write(self.run.folder.picture_losses)

    def _read_waiting(self) -> None:
        if not self._waiting:
            return
        steps, errors = zip(*self._waiting, strict=True)
        self._waiting = []
        values = torch.stack([error.values for error in errors]).cpu()
        losses = values[:, 0]
        biases = values[:, 1:] / losses[:, None].sqrt()

        visits = np.empty(len(errors), VISIT)
        visits["step"] = steps
        visits["picture"] = [self._positions[error.keys] for error in errors]
        visits["sigma"] = [error.sigma for error in errors]
        visits["size"] = [error.size for error in errors]
        visits["loss"] = losses.numpy()
        visits["bias"] = biases.numpy()
        is_usable = losses.isfinite() & (losses > 0)  # not so under a mask that hides all
        self._history.add(visits[is_usable.numpy()])


def _picture(example: Example) -> Picture:
    if example.cut:
        return Picture.of(example.cut.item, picture_of(example))
    return Picture(picture_of(example), example.variants[0].texts[0].key)
