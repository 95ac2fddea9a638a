"""Which pictures stand out by their loss, and the file that holds the losses."""

import numpy as np
import pytest
from loss_histories import drawn, numbered

from graft.dataset.losses.history import MOST_VISITS, History
from graft.dataset.losses.outliers import compare
from graft.storage import pack

PICTURES = numbered(30)


def test_a_busy_stranger_and_a_smooth_one_are_flagged_whatever_sigmas_they_drew():
    comparison = compare(drawn(PICTURES, factors={3: 1.6, 7: 0.5}))
    assert comparison.flagged == [PICTURES[7], PICTURES[3]]
    busy, smooth = comparison.verdicts[PICTURES[3]], comparison.verdicts[PICTURES[7]]
    assert "% above" in busy.reason
    assert "% below" in smooth.reason
    assert busy.losses == pytest.approx(1.6, rel=0.2)
    assert comparison.usual == pytest.approx(1, rel=0.2)
    assert comparison.steps[-1] == 600


def test_an_error_that_leans_one_way_is_flagged_at_a_usual_loss():
    history = drawn(PICTURES)
    history.visits["bias"][history.visits["picture"] == 4, :4] += 0.15
    comparison = compare(history)
    assert comparison.flagged == [PICTURES[4]]
    assert "colour" in comparison.verdicts[PICTURES[4]].reason


def test_few_pictures_of_an_even_dataset_are_flagged():
    assert sum(len(compare(drawn(PICTURES, seed=seed)).flagged) for seed in range(20)) <= 10


def test_no_more_than_a_sixth_is_flagged():
    assert len(compare(drawn(PICTURES, factors=dict.fromkeys(range(8), 3))).flagged) == 5


def test_another_resolution_is_no_finding():
    history = drawn(PICTURES, factors=dict.fromkeys(range(4), 2))
    assert len(compare(history).flagged) >= 4
    history.visits["size"][history.visits["picture"] < 4] = 256
    assert not set(compare(history).flagged) & set(PICTURES[:4])


def test_too_few_visits_or_pictures_give_no_verdict():
    assert compare(drawn(PICTURES, epochs=7)) is None
    assert compare(drawn(PICTURES[:9])) is None
    assert compare(History([])) is None


def test_one_sigma_and_one_loss_flag_nothing():
    history = drawn(PICTURES)
    for name in ("sigma", "loss", "bias"):
        history.visits[name] = 0.5
    assert compare(history).flagged == []


def test_a_long_run_on_a_large_dataset_stays_small_and_still_finds_its_stranger(tmp_path):
    pictures = numbered(10_000)
    history = History(pictures)
    for part in np.array_split(drawn(pictures, epochs=45, factors={17: 3}).visits, 9):
        history.add(part)
    assert MOST_VISITS / 2 < len(history.visits) <= MOST_VISITS
    history.write(tmp_path / "losses")
    assert (tmp_path / "losses").stat().st_size < 11e6
    assert compare(History.read(tmp_path / "losses")).flagged[0] == pictures[17]


def test_a_history_goes_on_from_an_earlier_step_with_its_pictures_in_another_order():
    history = drawn(PICTURES)
    others = PICTURES[:0:-1]
    continued = history.continued(others, step=60)
    expected = [PICTURES[position] for position in history.visits["picture"][:60] if position != 0]
    assert [others[position] for position in continued.visits["picture"]] == expected


@pytest.mark.parametrize("content", [b"", b"torn", pack({"future": 1}, version=2)], ids=["empty", "torn", "newer"])
def test_a_file_that_cannot_be_read_is_an_empty_history(content, tmp_path):
    (tmp_path / "losses").write_bytes(content)
    assert len(History.read(tmp_path / "losses").continued(PICTURES, 5).visits) == 0
