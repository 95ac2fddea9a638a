"""A settings file gives the samples, repeats and captions that its own trainer gives."""

import textwrap
from collections import defaultdict

import files
import pytest
from files import load, picture, write
from trainer_cases import CASES
from videos import write_video
from zoo import wan_vae

from graft.dataset.captions.texts import training_captions


def write_case(folder, case):
    for name, content in case.files.items():
        if isinstance(content, list):
            write_video(folder / name, *content)
        else:
            write(folder, {name: picture(size=content) if isinstance(content, tuple) else content})
    return write(folder, {case.file: textwrap.dedent(case.text)}) / case.file


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_samples_are_that_trainers(folder, case):
    cuts = files.plan(load(write_case(folder, case)), wan_vae()).cuts
    items = list(dict.fromkeys(cut.item for cut in cuts))

    def name(item):
        return item.name.removeprefix("set/")

    assert [(name(item), item.options.role, item.options.repeats) for item in items] == [s[:3] for s in case.samples]
    for item, (*_, possible) in zip(items, case.samples, strict=True):
        texts = set(training_captions(item))
        # The trainer draws anew in each step. Graft caches all the texts if they are few, and else a sample.
        assert texts == possible if len(possible) <= 4 else texts <= possible and len(texts) >= 4

    clips = defaultdict(list)
    for cut in cuts:
        if cut.clip:
            clips[name(cut.item)].append((cut.clip.start, cut.clip.frames))
    assert clips == case.clips
    assert {name(item): [path.name for path in item.controls] for item in items if item.controls} == case.controls
