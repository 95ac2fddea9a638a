"""Which trials a search runs, against made-up landscapes, and how it reads its lists."""

import math
import random

import pytest

from graft.runs.search.candidates import Candidate, candidates_of
from graft.runs.search.ladder import Result
from graft.runs.search.plan import Plan, fewest_steps
from graft.training.settings import SearchSettings, TrainSettings

RATE_ALONE = [Candidate((), finds_rate=True)]


def play(landscape, candidates=RATE_ALONE, first_rate=1.0, budget=90):
    plan, results = Plan(candidates, budget, first_rate, start_loss=1.0), []
    while True:
        legs, winner = plan.replay(results)
        if winner:
            return legs, winner
        results.append(landscape(legs[-1]))


def rises_to(peak):
    """A short trial gains in step with its rate up to here, holds for one more rung, and then blows up."""

    def result(leg):
        rate = leg.trial.rate_factor
        return Result(5, 5) if rate > 3.5 * peak else Result(1 - 0.1 * min(rate / peak, 1), 1)

    return result


@pytest.mark.parametrize("first_rate", [1, 1 / 3, 3, 27, 81])
def test_the_run_goes_on_a_rung_below_the_rate_at_which_the_gain_stops_growing(first_rate):
    legs, winner = play(rises_to(9), first_rate=first_rate)
    assert winner.rate_factor == pytest.approx(3)
    assert legs[winner.number - 1].trial.rate_factor == pytest.approx(9)


def test_a_low_rate_that_is_a_little_ahead_after_a_few_steps_does_not_win():
    """Short trials favour low rates."""
    for first_rate in (1, 1 / 9):
        _, winner = play(lambda leg: Result(0.8 + 0.01 * math.log(leg.trial.rate_factor), 1), first_rate=first_rate)
        assert winner.rate_factor == pytest.approx(1)


def test_with_no_signal_it_keeps_grafts_own_rate_after_two_trials():
    legs, winner = play(lambda leg: Result(1 + 1e-4 * leg.trial.rate_factor / 3, 1))
    assert (len(legs), winner.rate_factor) == (2, 1)


def test_it_goes_below_grafts_own_rate_if_that_does_harm():
    _, winner = play(rises_to(1 / 27))
    assert 1 / 81 <= winner.rate_factor <= 1 / 27 + 1e-9


def test_a_rate_with_a_good_score_loses_if_its_training_loss_shows_it_to_be_unstable():
    _, winner = play(lambda leg: Result(0.6, 1 + leg.trial.rate_factor))
    assert winner.rate_factor < 1 / 3


@pytest.mark.parametrize("seed", range(40))
def test_on_any_landscape_it_keeps_its_budget_and_has_kept_every_trial_that_it_goes_on_from(seed):
    rng = random.Random(seed)
    candidates = [Candidate((("rank", rank),), rng.random() < 0.7) for rank in range(rng.randint(1, 16))]
    budget = round(0.3 * fewest_steps(len(candidates), 0.3)) + rng.randrange(300)

    def loss():
        return rng.choice([math.inf, rng.uniform(0.5, 1.2), rng.uniform(0.5, 1.2)])

    legs, winner = play(lambda _: Result(loss(), loss()), candidates, 10 ** rng.uniform(-2, 2), budget)
    assert sum(leg.steps for leg in legs) <= budget
    started, kept = set(), set()
    for leg in legs:
        assert leg.trial.number in kept or leg.trial.number not in started
        started.add(leg.trial.number)
        kept = kept & leg.rivals | {leg.trial.number}
    assert winner.number in kept or not legs


def test_halving_gives_the_better_candidates_more_steps_and_picks_the_best():
    candidates = [Candidate((("rank", rank),), False) for rank in (1, 8, 4, 2)]
    legs, winner = play(lambda leg: Result(1 / leg.trial.candidate.overrides["rank"], 1), candidates, budget=80)
    assert [(str(leg.trial.candidate), leg.steps) for leg in legs] == [
        *((f"rank {rank}", 10) for rank in (1, 8, 4, 2)),
        ("rank 8", 20),
        ("rank 4", 20),
    ]
    assert str(winner.candidate) == "rank 8"


def listed(settings=None, **lists):
    return [str(one) for one in candidates_of(TrainSettings(search=SearchSettings(**lists), **settings or {}))]


@pytest.mark.parametrize(
    "others",
    [
        "lora_plus = 1, 4\nschedule = constant, cosine with restarts",
        "\r\n  LoRA_plus:1;4,\r\n\r\nschedule\t=\tconstant ,cosine with restarts\r\n",
        "lora_plus＝１，４\nschedule = constant、cosine with restarts",  # noqa: RUF001
        "lora_plus = 1, 4, 4.0\u2028schedule\u00a0= constant, cosine with restarts",
    ],
)
def test_lists_are_read_as_people_type_them(others):
    schedules = "constant", "cosine with restarts"
    assert listed(others=others) == [f"lora_plus {plus}, schedule {one}" for plus in (1, 4) for one in schedules]


def test_combinations_that_train_alike_run_once():
    assert listed(algorithms="lora, LOKR", others="factor = 4, 8") == ["LoRA", "LoKr, factor 4", "LoKr, factor 8"]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"ranks": "4 16"}, "'4 16' as `rank`"),
        ({"ranks": "4, 0"}, "'0' as `rank`"),
        ({"algorithms": "LoRA, Lora2"}, "'Lora2' as `algorithm`. Choose from LoRA"),
        ({"others": "alhpa = 1, 2"}, "Did you mean `alpha`"),
        ({"others": "min_snr_gamma = 0, 5"}, "cannot compare `min_snr_gamma`"),
        ({"others": "alpha"}, "cannot read 'alpha'"),
        ({"others": "alpha = ,"}, "cannot read"),
        ({"others": "alpha = nan"}, "'nan' as `alpha`"),
        ({"ranks": "4", "others": "rank = 8"}, "two lists for `rank`"),
        ({"others": "factor = 4, 8"}, "`factor`, which is not used, since only LoKr"),
        ({"ranks": ",".join(map(str, range(1, 1000))), "others": "alpha = 1, 2"}, "1,998 combinations"),
        ({"others": "optimizer = Prodigy\nlearning_rate = 1e-4"}, "Prodigy finds its own rate"),
    ],
)
def test_a_bad_list_is_refused_by_name(lists, message):
    with pytest.raises(ValueError, match=message):
        listed(**lists)


def test_a_file_setting_that_the_winner_might_not_have_is_refused():
    with pytest.raises(ValueError, match="`reduce_to_rank` needs a plain LoRA"):
        listed({"adapter": {"reduce_to_rank": 2}}, algorithms="LoRA, LoKr")
