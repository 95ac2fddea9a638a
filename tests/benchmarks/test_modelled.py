"""The yardstick: the price of a kernel, the timeline, and a whole traced step."""

import pytest
import standin
import torch
from measure import isolated
from modelled.cards import Card
from modelled.timeline import Timeline
from modelled.work import Work, work_of

CARD = Card({"16-bit": 1000}, memory_rate=100, link_rate=10, memory=1e9, launch_seconds=1, shortest_kernel_seconds=0)


def test_a_kernel_costs_the_larger_of_its_arithmetic_and_its_bytes():
    def seconds(side):
        square = torch.empty(side, side, dtype=torch.bfloat16)
        return CARD.kernel_seconds(*work_of("mm", [square, square], square)[1:])

    assert seconds(10) == 3 * 10**2 * 2 / 100
    assert seconds(100) == 2 * 100**3 / 1000


def test_launches_and_copies_hide_behind_computing_until_the_host_waits():
    timeline = Timeline(CARD)
    for _ in range(3):
        timeline.launch("compute", "long", Work("pointwise", 1000, 0, "16-bit"))
    timeline.transfer("copies", 200, pinned=True)
    assert (timeline.now(), timeline.moment("copies"), timeline.moment("compute")) == (4, 24, 31)

    timeline.host_waits(timeline.moment("compute"))
    for _ in range(5):
        timeline.launch("compute", "short", Work("pointwise", 10, 0, "16-bit"))
    assert timeline.moment("compute") == pytest.approx(36.1)  # now the host sets the pace


@pytest.mark.skipif(not standin.POSSIBLE, reason="traces on the stand-in")
@pytest.mark.slow
def test_a_traced_run_chooses_8_bits_by_the_cards_prices():
    step = isolated("modelled.runs", "step", "flux-wide", "RTX 3060", [1024], {})
    assert "layers in 8-bit arithmetic" in step["plan"]
    assert step["waits"] == 1 and step["launches"]["int8_linear"] > 0
    assert step["seconds"] == pytest.approx(sum(step["by_kind"].values()), rel=0.2)
