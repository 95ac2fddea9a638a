"""Dataset settings after the examples in other trainers' docs and issue threads, with what those trainers make of them.

Each sample is (file, role, repeats, every caption that the trainer can give). The expected values were checked by
running the dataset code of sd-scripts 88ff6b53, musubi-tuner f8a1b037, ai-toolkit 4d068e97, diffusion-pipe fa36dcc
and OneTrainer's mgds 9a8e197 on these files.
"""

import json
from dataclasses import dataclass, field
from itertools import combinations, permutations


@dataclass
class Case:
    file: str
    text: str
    files: dict  # text, a picture's seed or size, or [frames, fps] of a video
    samples: list
    clips: dict = field(default_factory=dict)  # (first frame, frames) by file
    controls: dict = field(default_factory=dict)


def shuffled(first, middle, last=(), dropping=False):
    sizes = range(len(middle) + 1) if dropping else [len(middle)]
    subsets = [subset for size in sizes for subset in combinations(middle, size)]
    return {", ".join([*first, *order, *last]) for subset in subsets for order in permutations(subset)}


def captioned(**captions):
    """A picture and a caption file for each path, whose folders are joined by a double underscore."""
    made = {}
    for seed, (name, caption) in enumerate(captions.items()):
        made |= {f"{name.replace('__', '/')}.png": seed, f"{name.replace('__', '/')}.txt": caption}
    return made


CASES = {
    # sd-scripts, docs/config_README-en.md, "Overview"
    "kohya: DreamBooth and fine-tuning subsets": Case(
        "d.toml",
        """
        [general]
        shuffle_caption = true
        caption_extension = '.txt'
        keep_tokens = 1
        [[datasets]]
        resolution = 512
        batch_size = 4
        keep_tokens = 2
          [[datasets.subsets]]
          image_dir = 'mira'
          class_tokens = 'mira girl'
          [[datasets.subsets]]
          image_dir = 'tom'
          class_tokens = 'tom boy'
          keep_tokens = 3
          [[datasets.subsets]]
          is_reg = true
          image_dir = 'reg'
          class_tokens = 'human'
        [[datasets]]
        resolution = [768, 768]
          [[datasets.subsets]]
          image_dir = 'tuned'
          metadata_file = 'tuned/meta.json'
        """,
        captioned(mira__a="mira, girl, hat, snow\nunused line", tom__c="tom, boy, cap, rain", mira__rejects__x="no")
        | {"mira/b.png": 3, "reg/r.png": 4, "tuned/t.png": 5, "tuned/unlisted.png": 6}
        | {"tuned/meta.json": json.dumps({"t": {"caption": "a lake", "tags": "blue, calm"}})},
        [
            ("mira/a.png", "train", 1, shuffled(["mira", "girl"], ["hat", "snow"])),
            ("mira/b.png", "train", 1, {"mira girl"}),
            ("tom/c.png", "train", 1, {"tom, boy, cap, rain"}),
            ("reg/r.png", "regularisation", 1, {"human"}),
            ("tuned/t.png", "train", 1, shuffled(["a lake"], ["blue", "calm"])),
        ],
    ),
    # The same page, "Example of configuration file"
    "kohya: separators, wildcards, a prefix and a suffix": Case(
        "d.toml",
        """
        [general]
        flip_aug = true
        color_aug = false
        resolution = [1024, 1024]
        [[datasets]]
        batch_size = 6
        enable_bucket = true
        bucket_no_upscale = true
        caption_extension = ".txt"
        keep_tokens_separator = "|||"
        shuffle_caption = true
        caption_tag_dropout_rate = 0.1
        secondary_separator = ";;;"
        enable_wildcard = true
          [[datasets.subsets]]
          image_dir = "x"
          num_repeats = 1
          caption_prefix = "1girl, mira |||"
          caption_suffix = ", screencap ||| masterpiece"
        """,
        captioned(x__a="{red|blue} coat\nsky;;;cloud"),
        [
            (
                "x/a.png",
                "train",
                1,
                {
                    text
                    for tag in ("red coat", "blue coat", "sky,cloud")
                    for text in shuffled(["1girl", "mira"], [tag, "screencap"], ["masterpiece"], dropping=True)
                },
            )
        ],
    ),
    # The same page, "Behavior when there are duplicate subsets"
    "kohya: one folder at several resolutions": Case(
        "d.toml",
        """
        [general]
        enable_bucket = true
        bucket_no_upscale = true
        max_bucket_reso = 1536
        [[datasets]]
        resolution = 768
          [[datasets.subsets]]
          image_dir = 'x'
        [[datasets]]
        resolution = 1024
        skip_image_resolution = 768
          [[datasets.subsets]]
          image_dir = 'x'
        """,
        {"x/a.png": (768, 768), "x/a.caption": "small", "x/b.png": (800, 768), "x/b.caption": "large"},
        [("x/a.png", "train", 1, {"small"}), ("x/b.png", "train", 1, {"large"}), ("x/b.png", "train", 1, {"large"})],
    ),
    # sd-scripts, docs/validation.md
    "kohya: a validation split": Case(
        "d.toml",
        """
        [[datasets]]
        enable_bucket = true
        resolution = [1024, 1024]
        validation_seed = 42
        validation_split = 0.25
          [[datasets.subsets]]
          image_dir = "10_x"
          class_tokens = "thing"
          num_repeats = 3
        """,
        {f"10_x/{n}.png": n for n in range(8)},
        [(f"10_x/{n}.png", *(("validation", 1) if n in (0, 1) else ("train", 3)), {"thing"}) for n in range(8)],
    ),
    # musubi-tuner, docs/dataset_config.md, "Sample for Image Dataset with Control Images"
    "musubi: control pictures": Case(
        "d.toml",
        """
        [general]
        resolution = [960, 544]
        caption_extension = ".txt"
        batch_size = 1
        enable_bucket = true
        bucket_no_upscale = false
        [[datasets]]
        image_directory = "x"
        control_directory = "c"
        cache_directory = "cache"
        num_repeats = 2
        """,
        captioned(x__1="Add snow.\nKeep the hat.\n", x__2="Add rain.")
        | {"x/uncaptioned.png": 2}
        | dict.fromkeys(["c/1.png", "c/1_1.png", "c/1_2.png", "c/2_0000.png"], 3),
        [("x/1.png", "train", 2, {"Add snow.\nKeep the hat."}), ("x/2.png", "train", 2, {"Add rain."})],
        controls={"x/1.png": ["1.png", "1_1.png", "1_2.png"], "x/2.png": ["2_0000.png"]},
    ),
    # The same page, "Sample for Video Dataset with Caption Text Files"
    "musubi: head with source_fps, and full": Case(
        "d.toml",
        """
        [general]
        resolution = [64, 48]
        caption_extension = ".txt"
        enable_bucket = true
        [[datasets]]
        video_directory = "x"
        target_frames = [1, 25, 45]
        frame_extraction = "head"
        source_fps = 30.0
        [[datasets]]
        video_directory = "y"
        frame_extraction = "full"
        max_frames = 45
        """,
        {"x/a.mp4": [46, 30], "x/a.txt": "a", "x/still.png": 0, "y/b.mp4": [60, 24], "y/b.txt": "b"}
        | {"y/c.mp4": [16, 24], "y/c.txt": "c"},
        [("x/a.mp4", "train", 1, {"a"}), ("y/b.mp4", "train", 1, {"b"}), ("y/c.mp4", "train", 1, {"c"})],
        clips={"x/a.mp4": [(0, 1), (0, 25)], "y/b.mp4": [(0, 45)], "y/c.mp4": [(0, 13)]},
    ),
    # The same page, "frame_extraction Options"
    "musubi: chunk, slide and uniform": Case(
        "d.toml",
        """
        [general]
        resolution = [64, 48]
        caption_extension = ".txt"
        [[datasets]]
        video_directory = "chunk"
        target_frames = [13, 25]
        frame_extraction = "chunk"
        [[datasets]]
        video_directory = "slide"
        target_frames = [13, 25]
        frame_extraction = "slide"
        frame_stride = 10
        [[datasets]]
        video_directory = "uniform"
        target_frames = [1, 25]
        frame_extraction = "uniform"
        frame_sample = 4
        """,
        {
            f"{way}/a.{end}": [40, 24] if end == "mp4" else way
            for way in ("chunk", "slide", "uniform")
            for end in ("mp4", "txt")
        },
        [(f"{way}/a.mp4", "train", 1, {way}) for way in ("chunk", "slide", "uniform")],
        clips={
            "chunk/a.mp4": [(0, 13), (13, 13), (26, 13), (0, 25)],
            "slide/a.mp4": [(0, 13), (10, 13), (20, 13), (0, 25), (10, 25)],
            "uniform/a.mp4": [(0, 1), (13, 1), (26, 1), (39, 1), (0, 25), (5, 25), (10, 25), (15, 25)],
        },
    ),
    # musubi-tuner's issue threads "I want to try training with uniform mode" and "Frame selection question"
    "musubi: lengths that are rounded, or too long for a video": Case(
        "d.toml",
        """
        [general]
        resolution = [256, 256]
        caption_extension = ".txt"
        batch_size = 1
        enable_bucket = true
        bucket_no_upscale = false
        [[datasets]]
        video_directory = "anime"
        cache_directory = "anime/cache"
        target_frames = [1, 30, 49]
        frame_extraction = "head"
        num_repeats = 5
        """,
        {"anime/a.mp4": [49, 16], "anime/a.txt": "a", "anime/b.mp4": [40, 16], "anime/b.txt": "b"},
        [("anime/a.mp4", "train", 5, {"a"}), ("anime/b.mp4", "train", 5, {"b"})],
        clips={"anime/a.mp4": [(0, 1), (0, 29), (0, 49)], "anime/b.mp4": [(0, 1), (0, 29)]},
    ),
    # ai-toolkit, config/examples/train_lora_flux_24gb.yaml
    "ai-toolkit: a trigger and several resolutions": Case(
        "job.yaml",
        """
        job: extension
        config:
          name: mine
          process:
            - type: sd_trainer
              trigger_word: p3r5on
              datasets:
                - folder_path: x
                  caption_ext: txt
                  caption_dropout_rate: 0.05
                  shuffle_tokens: false
                  cache_latents_to_disk: true
                  resolution: [512, 768]
              train: {batch_size: 1, steps: 2000}
        """,
        captioned(x__a="a man, outdoors", x__more__b="photo of [name]\nat night")
        | {"x/c.png": 2, "x/_controls/a.depth.jpg": 3},
        [
            ("x/a.png", "train", 1, {"p3r5on a man, outdoors"}),
            ("x/c.png", "train", 1, {"p3r5on"}),
            ("x/more/b.png", "train", 1, {"photo of p3r5on\nat night"}),
        ]
        * 2,
    ),
    # ai-toolkit, config/examples/train_lora_flux_kontext_24gb.yaml, with the keys that its editor writes
    "ai-toolkit: controls, flips and regularisation": Case(
        "job.yaml",
        """
        config:
          process:
            - trigger_word: snowy
              datasets:
                - {folder_path: x, control_path: c, mask_path: null, mask_min_value: 0.1, default_caption: '',
                   caption_ext: txt, is_reg: false, network_weight: 1, resolution: [512], controls: [],
                   shrink_video_to_frames: true, num_frames: 1, flip_x: true, flip_y: false, num_repeats: 3}
                - {folder_path: reg, is_reg: true, default_caption: a street}
        """,
        captioned(x__a="make it snowy") | {"c/a.jpg": 1, "reg/r.png": 2},
        [("x/a.png", "train", 6, {"make it snowy"}), ("reg/r.png", "regularisation", 1, {"a street"})],
        controls={"x/a.png": ["a.jpg"]},
    ),
    # diffusion-pipe, examples/dataset.toml
    "diffusion-pipe: frame buckets and several captions": Case(
        "d.toml",
        """
        resolutions = [512]
        enable_ar_bucket = true
        min_ar = 0.5
        max_ar = 2.0
        num_ar_buckets = 7
        frame_buckets = [1, 17, 33]
        [[directory]]
        path = 'x'
        num_repeats = 2
        [[directory]]
        path = 'y'
        caption_prefix = 'sketch: '
        num_repeats = 5
        """,
        captioned(x__a="a cat")
        | {"x/uncaptioned.png": 1, "x/v.mp4": [45, 24], "x/v.txt": "a run", "x/short.mp4": [9, 16], "x/short.txt": "no"}
        | {"y/b.png": 2, "y/captions.json": json.dumps({"b.png": ["a dog", "a hound"]})},
        [
            ("x/a.png", "train", 2, {"a cat"}),
            ("x/v.mp4", "train", 2, {"a run"}),
            ("y/b.png", "train", 10, {"sketch: a dog", "sketch: a hound"}),
        ],
        clips={"x/v.mp4": [(0, 17)]},
    ),
    # OneTrainer's concept file, as its "Concepts" tab saves one
    "OneTrainer: lines, shuffled tags and file names": Case(
        "concepts.json",
        json.dumps(
            [
                {
                    "__version": 2,
                    "image": {"__version": 0, "enable_crop_jitter": True, "enable_random_flip": False},
                    "text": {"prompt_source": "sample", "enable_tag_shuffling": True, "keep_tags_count": 1},
                    **{"name": "", "path": "x", "seed": -5, "enabled": True, "type": "STANDARD", "loss_weight": 1.0},
                    **{"include_subdirectories": False, "balancing": 4.0, "balancing_strategy": "REPEATS"},
                },
                {
                    "path": "y",
                    "type": "VALIDATION",
                    "include_subdirectories": True,
                    "text": {"prompt_source": "filename"},
                },
                {"path": "z", "enabled": False},
            ]
        ),
        captioned(x__a="mira, hat, snow\n\nA girl.", x__old__b="no")
        | {"x/a-masklabel.png": 2, "y/deep/a red coat.png": 3, "z/c.png": 4},
        [
            ("x/a.png", "train", 4, shuffled(["mira"], ["hat", "snow"]) | {"A girl."}),
            ("y/deep/a red coat.png", "validation", 1, {"a red coat"}),
        ],
    ),
}
