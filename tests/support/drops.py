"""Drops files and folders on a page as the system's file manager does."""


def drop(page, target, *paths, before_release=None):
    """`target` is a locator, or a point in the window."""
    if isinstance(target, tuple):
        x, y = target
    else:
        box = target.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "dragOver", "drop"):
        if kind == "drop" and before_release:
            before_release()
        session.send("Input.dispatchDragEvent", {"type": kind, "x": x, "y": y, "data": data})
    session.detach()
