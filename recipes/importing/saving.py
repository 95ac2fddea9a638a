"""What the trainers' ways of saving have in common."""

from .keys import Keys

KEEP_ALL = 100_000  # the most that `keep_checkpoints` takes
_DTYPES = {
    **dict.fromkeys(("fp16", "float16", "half"), "fp16"),
    **dict.fromkeys(("bf16", "bfloat16"), "bf16"),
    **dict.fromkeys(("fp32", "float32", "float"), "fp32"),
}


def take_file_dtype(keys: Keys, name: str) -> None:
    dtype = _DTYPES.get(keys.text(name).lower())
    if dtype:
        keys.map(name, {"adapter.file_dtype": dtype})
    else:
        keys.harmless(name, "The file has the dtype that the model computes in")
