"""Stored keys never change, or users' caches and half-done runs would be lost.

The expected values come from running release 0970304. Do not update them to make a test pass. The files are
written byte by byte and the encoders are stand-ins, so that no key depends on a library's version or the machine.
"""

import dataclasses
import io
import json
import os
import struct

import pytest
import torch
from files import write

from graft.dataset.cache import key_of
from graft.dataset.data import Visual
from graft.dataset.encode import encode
from graft.dataset.given import Input
from graft.dataset.keys import visual_key
from graft.dataset.media.audio import Excerpt
from graft.dataset.media.cuts import Geometry
from graft.dataset.options import Options
from graft.dataset.sheet import preview
from graft.dataset.sources.images import from_images
from graft.dataset.sources.load import load
from graft.dataset.sources.roots import Roots
from graft.dataset.stamps import stamp
from graft.host.conditioning.workflow import Workflow
from graft.host.encoding.identities import Identities, ReleasedIdentities
from graft.storage import digest, header, pack, unpack


def ppm(width, height, seed):
    pixels = bytes((seed + 7 * index) % 256 for index in range(width * height * 3))
    return f"P6 {width} {height} 255\n".encode() + pixels


def avi(width, height, frames, fps):
    """Uncompressed 24-bit video."""

    def chunk(name, content):
        return name + struct.pack("<I", len(content)) + content

    frame_bytes = width * height * 3
    main_header = struct.pack("<10I16x", 10**6 // fps, 0, 0, 0, frames, 0, 1, frame_bytes, width, height)
    stream_header = b"vidsDIB " + struct.pack("<12x7I8x", 1, fps, 0, frames, frame_bytes, 0, 0)
    stream_format = struct.pack("<3I2H2I16x", 40, width, height, 1, 24, 0, frame_bytes)
    stream = chunk(b"LIST", b"strl" + chunk(b"strh", stream_header) + chunk(b"strf", stream_format))
    headers = chunk(b"LIST", b"hdrl" + chunk(b"avih", main_header) + stream)
    pictures = b"".join(chunk(b"00db", bytes([10 * index]) * frame_bytes) for index in range(frames))
    return chunk(b"RIFF", b"AVI " + headers + chunk(b"LIST", b"movi" + pictures))


class FakeEncoders:
    def __init__(self, edit_node=None):
        sees = {Input.CONTROLS} if edit_node else set()
        workflow = Workflow(edit_node, takes={Input.CONTROLS, Input.FIRST_FRAME}, text_sees=sees)
        names = {"vae": "vae", "clip": "clip", "audio_vae": None, "clip_vision": "vision"}
        self.identities = Identities(**names, workflow=workflow, prompts=None)
        self.geometry = Geometry(8, lambda frames: (frames - 1) // 4 * 4 + 1, edit_node is not None)
        self.as_released = ReleasedIdentities(**vars(self.identities)), self.geometry

    def overflow(self, caption):
        return ""

    def escape_brackets(self, caption):
        return caption

    def encode_pictures(self, pictures):
        return torch.zeros(len(pictures), 4, 2, 2)

    def encode_video(self, frames):
        return torch.zeros(1, 4, 2, 2, 2)

    def conditioned(self, visual, given, soundtrack):
        return visual

    def text(self, caption, given):
        return torch.zeros(1, 2, 4), {}


def no_progress(done, total):
    pass


def dataset_of(root, files, **options):
    write(root / "set", files)
    for path in (root / "set").rglob("*"):
        os.utime(path, (1e9, 1e9))  # old enough for the cache's index to remember
    return load("set", Options(**options), Roots([root]))


def data_of(dataset, root, edit_node=None):
    return encode(dataset, FakeEncoders(edit_node), root / "cache", 10**9, no_progress)[0]


def examples_of(dataset, root, edit_node=None):
    return data_of(dataset, root, edit_node).examples


PICTURE = {"a.ppm": ppm(70, 50, 0)}
MASK = {"a-masklabel.ppm": ppm(70, 50, 1)}
CONTROL = {"a-condlabel.ppm": ppm(140, 100, 2)}
TWO_CONTROLS = {"control_1/a.ppm": ppm(140, 100, 2), "control_2/a.ppm": ppm(40, 60, 3)}  # one of another shape
VIDEO = {"a.avi": avi(48, 32, frames=11, fps=16)}

VISUALS = {
    "picture": (PICTURE, {}, None, "3e7d8289cb09323ab880111e5faa2118"),
    "flipped": (PICTURE, {"flip": True}, None, "8a793a5a413b2f79d4e6b6decccb5a4d"),
    "mask": (PICTURE | MASK, {}, None, "4530919ad52693728a9d86c1d739e016"),
    "alpha mask": (PICTURE, {"alpha_mask": True}, None, "7afd28484fe3c4007748dd103d8ed121"),
    "control": (PICTURE | CONTROL, {}, None, "271996b6ef356db1f32e7e85f41c8b8f"),
    "two controls": (PICTURE | TWO_CONTROLS, {}, None, "4ec31cf5aec7a569aa1f784dd735df7c"),
    "full-size controls": (PICTURE | TWO_CONTROLS, {}, "Edit", "d3aa90e8425a1f9cc2d89f91d01b53ce"),
    "clip": (VIDEO, {}, None, "c02bf7c0f7fae0eb17b2eecc4f2223ab"),
    "second clip": (VIDEO, {"frames": 5, "clips": "all"}, None, "3951b74ee96836a37cd1221f124c9102"),
    "converted clip": (VIDEO, {"fps": 12.5}, None, "c97466ec64dc5f0cd4333fc846fbe05e"),
    "first frame": (VIDEO, {"first_frame": True}, None, "884e9ea85658190d05335f51e4c05cd9"),
}


@pytest.mark.parametrize(("files", "options", "edit_node", "expected"), VISUALS.values(), ids=VISUALS)
def test_the_key_of_a_latent(tmp_path, files, options, edit_node, expected):
    data = data_of(dataset_of(tmp_path, files, **options), tmp_path, edit_node)
    assert data.as_released().examples[-1].variants[-1].visual.key == expected
    # That release decoded clips in another way, so its latents of them must not be found.
    assert (data.examples[-1].variants[-1].visual.key == expected) == (files is not VIDEO)


def test_the_key_of_a_clip_since_release_0_2_0(tmp_path):
    (example,) = examples_of(dataset_of(tmp_path, VIDEO), tmp_path)
    assert example.variants[0].visual.key == "f57c447c9ba2942269a096e342bb9277"


def test_the_keys_of_sound_and_of_a_control_video_since_release_0_2_0(tmp_path):
    (example,) = examples_of(dataset_of(tmp_path, VIDEO), tmp_path)
    cut = example.cut
    changes = [{"has_sound": True}, {"control_video": cut.crop}, {"clip": None, "excerpt": Excerpt(0.0, 2.0)}]
    keys = [visual_key("vae", dataclasses.replace(cut, **change), flip=False) for change in changes]
    assert keys == [
        "8cedf600c92a797083e6ebedc7e05e83",
        "e55e3e45d5c70c53c75811b3026fb246",
        "6f2004e74e57113dee6dc7e544369748",
    ]


def test_the_key_of_a_picture_from_another_node(tmp_path):
    image = torch.arange(32 * 48 * 3).remainder(256).view(1, 32, 48, 3) / 256
    (example,) = examples_of(from_images([image], [], Options()), tmp_path)
    assert example.variants[0].visual.key == "38b02eb0c9d3364fb722feb8191d4a91"


def test_the_keys_of_a_caption_with_its_shuffles_its_dropout_and_its_class_caption(tmp_path):
    files = PICTURE | {"a.txt": "1girl, café, it's red"}
    dataset = dataset_of(tmp_path, files, trigger="ohwx", class_words="woman", shuffle_tags=True)
    (example,) = examples_of(dataset, tmp_path)
    assert [text.key for text in example.variants[0].all_texts] == [
        "f1b71659ec20737861d8392afb1711b6",
        "80ce567456affbfdabf9257d66c78897",
        "38c21a252425d415f17fbfc3aaaf1d53",
        "0571c215ec9ff08c78114244acb2b787",
    ]


def test_the_keys_of_a_caption_that_is_encoded_with_a_control(tmp_path):
    dataset = dataset_of(tmp_path, PICTURE | CONTROL | {"a.txt": "cat"}, flip=True)
    (example,) = examples_of(dataset, tmp_path, "Edit")
    assert [variant.texts[0].key for variant in example.variants] == [
        "ac365f17484c665bedb2f55e80d7f319",
        "14abca9ec2745edd37c510bba6148ef4",
    ]


def test_a_bucket_is_written_as_a_plain_tuple(tmp_path):
    """A run's identity holds this text."""
    (example,) = examples_of(dataset_of(tmp_path, VIDEO), tmp_path)
    assert repr(example.bucket) == "(48, 32, 9)"


def test_the_fields_of_a_cached_latent():
    assert set(Visual.__annotations__) == {"latent", "extras", "streams", "mask", "denoise_mask", "is_silent"}


def test_an_index_from_the_release_is_passed_over_and_replaced(tmp_path):
    """Its records have other names, since its video lengths were measured in another way."""
    dataset = dataset_of(tmp_path, VIDEO)
    source = dataset.items[0].source
    index = tmp_path / "cache" / "e3bb2ad56d527e17eabbe6b5b7fe8b69.json"
    released = {f"facts {source}": [stamp(source), ["76e0c0b40c5c3fbb045524402cd59103", [48, 32], 1000.0, 9]]}
    write(index.parent, {index.name: json.dumps(released)})

    preview(dataset, FakeEncoders().geometry, None, index.parent, 1, no_progress)

    assert list(index.parent.iterdir()) == [index]
    _, answer = json.loads(index.read_bytes())[f"media {source}"]
    assert answer == ["76e0c0b40c5c3fbb045524402cd59103", [48, 32], 16.0, 0.6875, False]


def test_hashes_of_plain_values():
    value = {"b": [torch.arange(6.0).view(2, 3), None], "a": (1, 2.5, "é"), "c": {3, 4}}
    assert digest(value) == "d8efef6ecb3ac452bc5bd2a0d66a87ca"
    assert digest(value, bytes_per_tensor=4) == "c83fb20e13acd2105b0cd47d722cc43c"
    assert key_of("é", (1, 2.5), [None, True]) == "cef3e645fe4c1e11ee3f50f7f9356940"


def test_the_layout_and_the_checksum_of_a_packed_file():
    value = {"latent": torch.ones(2), 3: [(None, "text")]}
    content = pack(value, 1)
    assert header(io.BytesIO(content))["__metadata__"] == {
        "checksum": "901767b7b41dbf16fc76dad9d2280db0",
        "version": "1",
        "layout": '{"dict": [["latent", {"tensor": "0"}], [3, {"list": [{"tuple": [null, "text"]}]}]]}',
    }
    assert unpack(content, 1)[3] == value[3]
