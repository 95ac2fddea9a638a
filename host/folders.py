"""ComfyUI's folders."""

from pathlib import Path

import folder_paths


def dataset_roots() -> list[Path]:
    """The only folders under which datasets are read."""
    return [Path(root) for root in (*folder_paths.get_folder_paths("datasets"), folder_paths.get_input_directory())]


def output() -> Path:
    return Path(folder_paths.get_output_directory())


def cache() -> Path:
    # Folders directly under the user directory belong to users, and the server hands their files out.
    return Path(folder_paths.get_system_user_directory("graft_cache"))


def files(kind: str) -> list[str]:
    return folder_paths.get_filename_list(kind)


def list_trained_embeddings() -> None:
    """As ComfyUI itself lists output/loras."""
    folder_paths.add_model_folder_path("embeddings", str(output() / "embeddings"))


def listed(kind: str, name: str) -> list[Path]:
    """The files of this name in all the folders that ComfyUI lists for a kind."""
    return [path for root in folder_paths.get_folder_paths(kind) if (path := Path(root, name)).is_file()]


def every_file(kind: str) -> list[Path]:
    """Also those with an ending that ComfyUI itself does not list."""
    return sorted(
        path for root in folder_paths.get_folder_paths(kind) for path in Path(root).rglob("*") if path.is_file()
    )


def custom_nodes() -> list[str]:
    """The names of the installed packs."""
    paths = (path for root in folder_paths.get_folder_paths("custom_nodes") for path in Path(root).glob("[!._]*"))
    return sorted(path.name for path in paths if path.suffix == ".py" or (path.is_dir() and path.suffix != ".disabled"))
