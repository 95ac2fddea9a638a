"""Seeded property tests of buckets and batch order."""

from collections import Counter

from hypothesis import example, given, settings
from hypothesis import strategies as st

from graft.dataset.data import Example
from graft.dataset.media.buckets import centre_box, choose_bucket
from graft.dataset.order import Order

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)
sides = st.integers(1, 20000)


@seeded
@given(sides, sides, st.integers(16, 4096), st.sampled_from([1, 4, 8, 16, 32, 42]), st.booleans())
@example(20000, 1, 512, 8, False)
@example(1, 20000, 16, 32, True)
def test_any_size_gets_a_valid_bucket(width, height, resolution, stride, upscale):
    size = columns, rows = choose_bucket((width, height), resolution, stride, upscale)
    assert all(side > 0 and side % (2 * stride) == 0 for side in size)
    assert columns * rows <= max(resolution, 2 * stride) ** 2
    assert upscale or (columns <= max(width, 2 * stride) and rows <= max(height, 2 * stride))
    left, top, right, bottom = centre_box((width, height), size)
    assert 0 <= left < right <= 1
    assert 0 <= top < bottom <= 1
    assert abs((right - left) * width * rows / ((bottom - top) * height * columns) - 1) < 1e-6


@seeded
@given(st.integers(600, 8000), st.floats(1 / 3, 3), st.sampled_from([512, 768, 1024]))
def test_photographs_are_cropped_little_and_fill_the_resolution(width, ratio, resolution):
    size = width, round(width * ratio)
    target = choose_bucket(size, resolution, 8, upscale=False)
    left, top, right, bottom = centre_box(size, target)
    assert (right - left) * (bottom - top) > 0.94
    assert target[0] * target[1] > 0.88 * min(resolution**2, size[0] * size[1])


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 4)), min_size=1, max_size=25),
    st.integers(1, 40),
    st.integers(0, 2**64 - 1),
    st.integers(0, 1000),
)
def test_every_example_is_seen_exactly_its_repeats_each_epoch(kinds, batch_size, seed, epoch):
    examples = [Example(str(n), (), (size,), repeats=repeats) for n, (repeats, size) in enumerate(kinds)]
    order = Order(examples, batch_size, [seed])
    steps = range(epoch * order.steps_per_epoch, (epoch + 1) * order.steps_per_epoch)
    batches = [order.batch(step) for step in steps]
    assert Counter(e.name for batch in batches for e in batch) == {e.name: e.repeats for e in examples}
    assert sum(len(batch) != batch_size for batch in batches) <= 1
    assert sum(len({e.bucket for e in batch}) > 1 for batch in batches) < len({e.bucket for e in examples})
    assert Order(examples, batch_size, [seed]).batch(steps[-1]) == batches[-1]
