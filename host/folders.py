"""ComfyUI's folders. A `kind` is one of its names for a list of folders, such as "loras"."""

from pathlib import Path

import folder_paths


def _roots(kind: str) -> list[Path]:
    return [Path(root) for root in folder_paths.get_folder_paths(kind)]


def dataset_roots() -> list[Path]:
    """The only folders under which datasets are read."""
    return [*_roots("datasets"), Path(folder_paths.get_input_directory())]


def output() -> Path:
    return Path(folder_paths.get_output_directory())


def cache() -> Path:
    # A system folder, because any other under the user directory belongs to a user, and the server hands its files out.
    return Path(folder_paths.get_system_user_directory("graft_cache"))


def annotations() -> Path:
    """What captioners and maskers have done. It is not in the cache, since losing it makes them work again."""
    return Path(folder_paths.get_system_user_directory("graft_annotations"))


def timings() -> Path:
    return Path(folder_paths.get_system_user_directory("graft_timings"))


def files(kind: str) -> list[str]:
    """The names that ComfyUI's own loader nodes offer."""
    try:
        return folder_paths.get_filename_list(kind)
    except FileNotFoundError:  # ComfyUI's cache of the list fails on a folder that has been deleted since
        folder_paths.filename_list_cache.pop(kind, None)
        return folder_paths.get_filename_list(kind)


def list_trained_embeddings() -> None:
    """Make ComfyUI look for embeddings in output/embeddings, as it looks for LoRAs in output/loras."""
    folder_paths.add_model_folder_path("embeddings", str(output() / "embeddings"))


def listed(kind: str, name: str) -> list[Path]:
    """The files of this name in all the folders of a kind."""
    candidates = [root / name for root in _roots(kind)]
    return [path for path in candidates if path.is_file()]


def every_file(kind: str) -> list[Path]:
    """All the files in the folders of a kind, even those with an extension that ComfyUI does not list."""
    return sorted(path for root in _roots(kind) for path in root.rglob("*") if path.is_file())


def custom_nodes() -> list[str]:
    """The names of the installed packs."""
    paths = [path for root in _roots("custom_nodes") for path in root.glob("[!._]*")]
    return sorted(path.name for path in paths if _is_enabled_pack(path))


def _is_enabled_pack(path: Path) -> bool:
    return path.suffix == ".py" or (path.is_dir() and path.suffix != ".disabled")
