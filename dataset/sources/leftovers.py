"""Says why a file is not used, from what kind of file it is."""

from ..items import Skip
from ..media import audio
from .listing import Listing, is_media, split_name

CAPTION_SUFFIXES = (".txt", ".caption")
HAS_ANOTHER_CAPTION = "its picture is not trained on, or has another caption"

_RAW = (".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2")
_OTHER_SOUND = (".mid", ".midi", ".ape", ".wv", ".caf", ".amr", ".ac3", ".m4p")
_ARCHIVES = (".zip", ".rar", ".7z", ".tar", ".gz", ".parquet")
# People mean these to be trained on.
UNREADABLE = {
    **dict.fromkeys(
        (".heic", ".heif"), "HEIC needs the pillow-heif package in ComfyUI's Python, or convert it to JPEG"
    ),
    ".jxl": "JPEG XL needs the pillow-jxl-plugin package in ComfyUI's Python, or convert it to PNG",
    **dict.fromkeys(_RAW, "it is a camera's raw file, so export it as JPEG"),
    **dict.fromkeys(_OTHER_SOUND, "Graft does not read this kind of sound file, so export it as WAV or FLAC"),
    ".lrc": "it is lyrics with times. Remove those, and end its name in .lyrics.txt",
    ".lyrics": "no audio file that is trained on has its name",
    **dict.fromkeys(_ARCHIVES, "it is an archive, so unpack it"),
    **dict.fromkeys(
        (".toml", ".yaml", ".yml", ".jsonl", ".csv"),
        "it is not read with the folder. If it lists or sets up the dataset, type its path into `folder`",
    ),
}
_EXPECTED = {
    **dict.fromkeys(
        (".npz", ".pt", ".safetensors", ".arrow", ".db", ".bin"), "it is another trainer's cache or output"
    ),
    **dict.fromkeys((".xmp", ".aae", ".md", ".json"), "it is another program's side file"),
}


def why_unused(listing: Listing, name: str, with_folder: Skip | None) -> Skip:
    """`with_folder` is the reason for which the whole folder was left, if it was."""
    shown = listing.display_name(name)
    stem, suffix = split_name(name)
    is_audio = suffix in audio.SUFFIXES
    if with_folder and (with_folder.expected or is_media(suffix) or is_audio or suffix in CAPTION_SUFFIXES):
        return Skip(shown, with_folder.reason, with_folder.expected)
    if suffix in _EXPECTED:
        return Skip(shown, _EXPECTED[suffix], expected=True)
    if suffix in UNREADABLE:
        return Skip(shown, UNREADABLE[suffix])
    if is_media(suffix):
        return Skip(shown, "no picture that is trained on has its name")
    if is_audio:
        return Skip(shown, "it is an audio file, and no video that is trained on has it as its soundtrack")
    if listing.find_audio(stem) and not listing.has_media(stem):
        if suffix in CAPTION_SUFFIXES:
            return Skip(shown, "its audio file is not trained on, or has another caption")
        return Skip(shown, f"captions and lyrics are not read from {suffix} files here")
    if suffix in CAPTION_SUFFIXES and len(listing.audio_files) > len(listing.media):
        return Skip(shown, "no audio file that is trained on has its name")

    has_picture = listing.has_media(stem) or listing.find_file(stem) is not None
    if has_picture and suffix in CAPTION_SUFFIXES:
        return Skip(shown, HAS_ANOTHER_CAPTION)
    if has_picture:
        return Skip(shown, f"it is no picture or video, and captions are not read from {suffix} files here")
    if suffix in CAPTION_SUFFIXES:
        return Skip(shown, "no picture has its name")
    return Skip(shown, "it is no picture or video")
