"""What the practice model really learns. The benchmark prints the same figures, with pictures."""

import kit
import lessons
import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", kit.OPTIMIZERS)
def test_each_optimiser_learns_the_concept_with_the_rate_left_alone(name):
    # A relative step is a share of a matrix's size, so one that starts at zero takes longer to get going.
    steps = 3 * lessons.STEPS if name == "Adafactor (relative step)" else lessons.STEPS
    outcomes = lessons.optimisers([name], steps)
    assert outcomes[name].figure < 0.45 * outcomes["No adapter"].figure


def test_both_kinds_of_preservation_halve_the_drift():
    drift = {name: outcome.figure for name, outcome in lessons.preservation().items()}
    assert max(drift["Class images"], drift["Output preservation"]) < drift["No preservation"] / 2


def test_sliders_move_both_ways():
    sizes = [outcome.figure for outcome in lessons.sliders().values()]
    for small, neutral, large in (sizes[:3], sizes[3:]):
        assert small < 0.8 * neutral and large > 1.2 * neutral


def test_a_masked_out_feature_is_not_learnt():
    plain, *masked = (outcome.figure for outcome in lessons.masking().values())
    assert plain > 70 and max(masked) < 5
