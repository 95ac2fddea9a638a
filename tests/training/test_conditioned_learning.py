"""Small models learn what conditioning is for, on inputs that they have not seen."""

import conditioning
import pytest


@pytest.mark.slow
@pytest.mark.parametrize("lesson", [conditioning.edit, conditioning.first_frame, conditioning.pitch])
def test_samples_follow_their_input(lesson):
    outcome = lesson()
    assert outcome.before <= 0.25
    assert outcome.after >= 0.9
