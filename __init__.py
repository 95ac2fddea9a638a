from typing import Any

WEB_DIRECTORY = "web"


async def comfy_entrypoint() -> Any:
    """Imports nothing until ComfyUI calls it, since the `graft` command imports this package first."""
    from .host.version import require_support

    require_support()
    from .nodes import Graft

    return Graft()
