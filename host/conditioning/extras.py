def has_token_ids(extras: Mapping[str, object]) -> bool:
    return any(key.endswith("_ids") for key in extras)


def is_vision_output(value: object) -> bool:
    return isinstance(value, comfy.clip_vision.Output)
