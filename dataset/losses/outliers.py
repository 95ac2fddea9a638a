"""Compares each picture's loss with the others', and finds those that stand out.

A visit's loss depends mostly on its sigma, and then on the step and the latent's size. So each figure is first taken
against the run's own curve over those. A high loss alone is no sign of a stranger, since it mostly means detail, and a
smooth stranger has a low one. So a picture is scored by its distance from the median picture, in either direction.
"""

from dataclasses import dataclass

import numpy as np

from .history import History, Picture

_FEWEST_VISITS = 8  # of a picture that is judged
_FEWEST_PICTURES = 10
_THRESHOLD = 1.9  # for the root mean square of a picture's distances, each in standard deviations
_ONE_LISTED_IN = 6  # pictures. No other is flagged.
_SIGMA_DEGREE = 7
_MOST_PERIODS = 12
_VISITS_PER_PERIOD = 4
_USUAL_RANGE = 0.1, 0.9  # quantiles
_TINY = 1e-12
# The median of a normal variable's absolute value, and of the root mean square of a few.
_MEDIAN_OF_ONE = 0.6745
_MEDIAN_OF_SEVERAL = 0.92


@dataclass(frozen=True)
class Verdict:
    score: float
    reason: str  # a clause. Empty unless the picture is flagged.
    losses: np.ndarray  # [periods], where the run's usual loss is 1. NaN for a period without a visit.


@dataclass(frozen=True)
class Comparison:
    verdicts: dict[Picture, Verdict]  # from the highest score down
    steps: np.ndarray  # [periods]: the last of each
    usual: np.ndarray  # [2, periods]: most pictures' losses lie between these

    @property
    def least_typical(self) -> list[Picture]:
        """Those with the highest scores, flagged or not."""
        return list(self.verdicts)[: len(self.verdicts) // _ONE_LISTED_IN]

    @property
    def flagged(self) -> list[Picture]:
        return [picture for picture, verdict in self.verdicts.items() if verdict.reason]


def compare(history: History) -> Comparison | None:
    """None if too few pictures have been seen often enough."""
    visited = history.visits["picture"]
    is_judged = np.bincount(visited, minlength=len(history.pictures)) >= _FEWEST_VISITS
    if is_judged.sum() < _FEWEST_PICTURES:
        return None
    is_kept = is_judged[visited]
    visits = history.visits[is_kept]
    positions, owners, counts = np.unique(visits["picture"], return_inverse=True, return_counts=True)

    noise = np.searchsorted(np.sort(visits["sigma"]), visits["sigma"]) / len(visits)  # each sigma's quantile
    loss, coarse_loss, *bias = _residuals(visits, noise).T
    at_low_noise = _means(owners, loss, (1 - noise) ** 2)
    at_high_noise = _means(owners, loss, noise**2)
    measures = [
        at_low_noise[None],  # detail and texture
        at_high_noise[None],  # layout, which the model has to know from the caption
        _means(owners, coarse_loss)[None],  # how far the model misses the overall colour
        np.stack([_means(owners, channel) for channel in bias]),  # and whether always to one side
    ]
    certainty = np.sqrt(np.minimum(1, counts / np.median(counts)))  # fewer visits stray further by chance
    distances = np.stack([_distances(measure) for measure in measures]) * certainty  # [measures, pictures]
    scores = np.sqrt(np.mean(distances**2, axis=0))

    steps, losses = _through_the_run(visits["step"], owners, loss)
    ratios = np.exp([means - np.median(means) for means in (at_low_noise, at_high_noise)])
    verdicts = {}
    for place, index in enumerate(np.argsort(-scores), 1):
        is_flagged = scores[index] > _THRESHOLD and place <= len(scores) // _ONE_LISTED_IN
        reason = _reason(distances[:, index], ratios[:, index]) if is_flagged else ""
        verdicts[history.pictures[positions[index]]] = Verdict(float(scores[index]), reason, losses[index])
    return Comparison(verdicts, steps, np.nanquantile(losses, _USUAL_RANGE, axis=0))


def _residuals(visits: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """[visits, figures]: the log of the loss, that of its part in the channels' means, and each bias."""
    loss = visits["loss"].astype(float)
    bias = visits["bias"].astype(float)
    coarse_loss = loss * np.mean(bias**2, axis=1)
    figures = np.column_stack([np.log(loss + _TINY), np.log(coarse_loss + _TINY), bias])

    level = 2 * noise - 1
    time = np.interp(visits["step"], (visits["step"].min(), visits["step"].max()), (-1, 1))
    sizes = visits["size"]
    relative_size = sizes / np.median(sizes)
    octave = np.round(np.log2(relative_size))  # buckets of one resolution count alike
    over_sigma = np.polynomial.chebyshev.chebvander(level, _SIGMA_DEGREE)
    terms = np.column_stack([over_sigma, time, time**2, time**3, time * level, octave, octave * level])
    coefficients, *_ = np.linalg.lstsq(terms, figures, rcond=None)
    return figures - terms @ coefficients


def _means(owners: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """[pictures]"""
    weighted = values if weights is None else values * weights
    return np.bincount(owners, weighted) / (np.bincount(owners, weights) + _TINY)


def _distances(measure: np.ndarray) -> np.ndarray:
    """From [figures, pictures] to [pictures]. Medians set the centre and the scale, so strangers move neither."""
    deviations = measure - np.median(measure, axis=1, keepdims=True)
    distances = np.sqrt(np.mean(deviations**2, axis=0))
    expected_median = _MEDIAN_OF_ONE if len(measure) == 1 else _MEDIAN_OF_SEVERAL
    return distances * expected_median / (np.median(distances) + _TINY)


def _through_the_run(steps: np.ndarray, owners: np.ndarray, log_loss: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last step of each period, and each picture's loss in it: [pictures, periods]."""
    pictures = owners.max() + 1
    count = min(_MOST_PERIODS, len(steps) // (pictures * _VISITS_PER_PERIOD))
    ends = np.unique(np.quantile(steps, np.linspace(0, 1, count + 1)[1:], method="lower"))
    cells = owners * len(ends) + np.searchsorted(ends, steps)
    sums = np.bincount(cells, log_loss, minlength=pictures * len(ends))
    visits = np.bincount(cells, minlength=len(sums))
    means = np.divide(sums, visits, out=np.full(len(sums), np.nan), where=visits > 0)
    return ends, np.exp(means).reshape(pictures, len(ends))


def _reason(distances: np.ndarray, ratios: np.ndarray) -> str:
    """By the measure that stands out most. The first two have a ratio to the median picture's loss."""
    measure = int(distances.argmax())
    if measure >= len(ratios):
        return "the model's error in its overall colours stood out, as it does under a wrong caption"
    change = ratios[measure] - 1
    direction = "above" if change > 0 else "below"
    return f"its loss at {('low', 'high')[measure]} noise was {abs(change):.0%} {direction} the others'"
