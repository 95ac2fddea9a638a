"""Uploads over real HTTP, and in the real editor."""

import asyncio
import json
import re
import shutil
import socket
import time
from urllib.parse import urlsplit

import editor
import files
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from bootstrap import ROOT
from drops import drop
from harness import Server
from playwright.sync_api import expect
from uploads import expected, tree, zipped

from graft.nodes.routes import routes, uploads

NODE = "app.graph.nodes.find((node) => node.type == 'GraftLoadDataset')"
expect.set_options(timeout=60_000)


class PatientServer(TestServer):
    """Like ComfyUI's, it lets a handler go on after its client has gone."""

    async def _make_runner(self, **options):
        return web.AppRunner(self.app)


def served(test):
    """Runs `test` with a client of a server in this process, which takes bodies of at most 10 kB."""

    async def run():
        application = web.Application(client_max_size=10_000)
        application.add_routes(routes)
        async with TestClient(PatientServer(application)) as client:
            await test(client)

    asyncio.run(run())


async def begin(client, *announced):
    reply = await client.post("/graft/upload/begin", json={"folder": "set", "files": announced})
    return (await reply.json())["upload"]


async def finish(client, upload):
    while True:
        reply = await client.post("/graft/upload/finish", params={"upload": upload})
        if outcome := (await reply.json())["outcome"]:
            return outcome


def test_a_body_beyond_the_servers_limit_is_streamed_and_then_listed(folder):
    dropped = expected({"a.png": 1, "b.mp4": bytes(3_000_000)})

    async def test(client):
        upload = await begin(client, *((name, len(content)) for name, content in dropped.items()))
        reply = await client.post(f"/graft/upload/bytes?upload={upload}&offset=0", data=b"".join(dropped.values()))
        assert reply.status == 204
        assert (await finish(client, upload))["added"] == (await finish(client, upload))["added"] == 2
        [entry] = await (await client.get("/graft/datasets")).json()
        assert entry["counts"] == {"picture": 1, "clip": 1}
        assert (await client.get("/graft/datasets/cover", params={"file": entry["cover"]})).content_type == "image/webp"

    served(test)
    assert tree(folder) == dropped


def test_when_the_browser_goes_away_whole_files_are_kept(base, folder, monkeypatch):
    async def test(client):
        upload = await begin(client, ("a.png", 5), ("b.png", 100))
        running = uploads._RUNNING[upload]
        _, writer = await asyncio.open_connection(client.host, client.port)
        head = f"POST /graft/upload/bytes?upload={upload}&offset=0 HTTP/1.1\r\nHost: x\r\nContent-Length: 105\r\n\r\n"
        writer.write(head.encode() + b"wholehalf")
        timer = running._timer
        while running._timer is timer:
            await asyncio.sleep(0.01)
        writer.close()
        while running.upload.received < 9:
            await asyncio.sleep(0.01)

        monkeypatch.setattr(uploads, "IDLE_SECONDS", 0)
        running.keep_waiting()
        while any((base / "datasets/.graft/uploads").iterdir()):
            await asyncio.sleep(0.01)
        assert (await finish(client, upload))["left_out"] == 1

    served(lambda client: asyncio.wait_for(test(client), 60))
    assert tree(folder) == {"a.png": b"whole"}


def test_bad_requests_are_answered_and_only_posts_change_anything(base, tmp_path):
    outside = files.write(tmp_path, {"a.png": 1}) / "a.png"
    files.write(base / "datasets", {"notes.txt": "text"})

    async def test(client):
        for route in ("begin", "bytes", "finish"):
            assert (await client.get(f"/graft/upload/{route}")).status == 405
        assert await (await client.get("/graft/upload/target?folder=new")).json() == {"folder": "new", "exists": False}
        for file in (str(outside), "notes.txt", "", "missing.png"):
            assert (await client.get("/graft/datasets/cover", params={"file": file})).status == 404
        for body in ("{", "[]", '{"folder": "a", "files": [["a.png", -1]]}'):
            assert (await client.post("/graft/upload/begin", data=body)).status == 400
        reply = await client.post("/graft/upload/begin", json={"folder": "../out", "files": []})
        assert (reply.status, "leads out" in await reply.text()) == (422, True)
        assert (await client.post("/graft/upload/bytes?upload=unknown&offset=0")).status == 404
        assert [path.name for path in (base / "datasets").iterdir()] == ["notes.txt"]

        upload = await begin(client, ("a.png", 5))
        for offset, status in (("x", 400), ("-1", 422), ("3", 422)):
            reply = await client.post(f"/graft/upload/bytes?upload={upload}&offset={offset}", data=b"x")
            assert reply.status == status
        await finish(client, upload)

    served(test)


@pytest.mark.slow
def test_a_killed_server_leaves_no_half_file_and_the_next_sweeps_up(tmp_path):
    staging = tmp_path / "datasets/.graft/uploads"
    announcement = {"folder": "set", "files": [["a.mp4", 150_000_000]]}  # more than ComfyUI takes in a request
    with Server(tmp_path) as server:
        upload = server.post("/graft/upload/begin", announcement).json()["upload"]
        address = urlsplit(server.url)
        with socket.create_connection((address.hostname, address.port)) as connection:
            head = f"POST /graft/upload/bytes?upload={upload}&offset=0 HTTP/1.1\r\nHost: x\r\n"
            connection.sendall(f"{head}Content-Length: 150000000\r\n\r\n".encode() + bytes(50_000_000))
            server.kill()
    assert any(tree(staging).values()) and not (tmp_path / "datasets/set").exists()

    with Server(tmp_path) as server:
        upload = server.post("/graft/upload/begin", announcement).json()["upload"]
        server.http.post(f"{server.url}/graft/upload/bytes?upload={upload}&offset=0", data=bytes(150_000_000))
        while not server.post(f"/graft/upload/finish?upload={upload}").json()["outcome"]:
            time.sleep(0.1)
    assert (tmp_path / "datasets/set/a.mp4").stat().st_size == 150_000_000 and not any(staging.iterdir())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("uploads")) as running:
        yield running


@pytest.fixture(scope="module", params=[False, True], ids=["canvas", "vue"])
def open_page(request, server, chromium):
    server.post("/settings", {"Comfy.ColorPalette": "light" if request.param else "dark"})
    page = editor.open_editor(chromium, server, request.param, (1440, 900))
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.get_by_label("Graft's training runs").click()
    page.get_by_role("tab", name="Datasets").click()
    yield page
    assert not [stack for stack in errors if "extensions" in stack]
    page.close()


@pytest.fixture
def datasets(server):
    shutil.rmtree(server.base / "datasets")
    return server.base / "datasets"


@pytest.fixture
def page(open_page, datasets):
    """With one Load Dataset, as a template has it, in the middle of the window."""
    for dismiss in open_page.locator(".graft-upload").get_by_label("Dismiss").element_handles():
        dismiss.evaluate("(button) => button.click()")
    saved = template_node() | {"pos": [0, 0], "outputs": []}
    open_page.evaluate("(node) => app.loadGraphData({ version: 0.4, nodes: [node], links: [] })", saved)
    open_page.evaluate("Object.assign(app.canvas.ds, { scale: 1, offset: [500, 180] }); app.canvas.setDirty(true)")
    return open_page


def template_node():
    template = json.loads((ROOT / "example_workflows/SDXL.json").read_text("utf-8"))
    return next(node for node in template["nodes"] if node["type"] == "GraftLoadDataset")


def click_widget(page, name, shown):
    if page.locator(".lg-node").count():
        page.locator(".lg-node").get_by_text(shown).click()
    else:
        page.wait_for_function(f"{NODE}.widgets.at(-1).last_y")
        top = page.evaluate(f"(name) => {NODE}.widgets.find((widget) => widget.name == name).last_y", name)
        page.mouse.click(700, 190 + top)


def wait_for_folder(page, folder):
    page.wait_for_function(f"(folder) => {NODE}.widgets[0].value == folder", arg=folder)


@pytest.mark.slow
def test_a_drop_on_load_dataset_fills_its_folder_and_is_nothing_else_to_the_editor(page, datasets, tmp_path):
    assert page.evaluate(f"{NODE}.serialize().widgets_values") == template_node()["widgets_values"]
    assert page.evaluate(f"{NODE}.size[1]") <= template_node()["size"][1] + 30
    files.write(tmp_path, {"cats.zip": zipped({"top/a.png": 1, "top/a.txt": "a cat"}), "b.png": 2})
    drop(page, (700, 300), tmp_path / "cats.zip")
    wait_for_folder(page, "cats")
    drop(page, (700, 300), tmp_path / "b.png")
    expect(page.get_by_text("1 file added.")).to_be_visible()
    assert sorted(tree(datasets / "cats")) == ["a.png", "a.txt", "b.png"]
    assert page.evaluate("app.graph.nodes.length") == 1

    [inputs] = [node["inputs"] for node in page.evaluate("app.graphToPrompt()")["output"].values()]
    assert inputs["folder"] == "cats" and len(inputs) == len(template_node()["widgets_values"])
    click_widget(page, "Open gallery", "Open gallery")
    expect(page.locator("dialog[open]")).to_contain_text("ohwx, a cat")
    page.keyboard.press("Escape")


@pytest.mark.slow
def test_folder_offers_the_datasets_and_takes_a_typed_path(page, datasets):
    files.write(datasets, {"edit/after/a.png": 1, "edit/before/a.png": 2})
    choices = page.get_by_role("option").or_(page.locator(".litemenu-entry"))
    click_widget(page, "folder", "my_subject")
    choices.get_by_text("edit/after").click()
    wait_for_folder(page, "edit/after")
    expect(choices.get_by_text("Type…")).to_have_count(0)
    click_widget(page, "folder", "edit/after")
    choices.get_by_text("Type…").click()
    prompt = page.get_by_role("dialog").get_by_role("textbox")
    prompt.fill("D:\\photos")
    prompt.press("Enter")
    wait_for_folder(page, "D:\\photos")


@pytest.mark.slow
def test_the_buttons_add_files_under_a_name_and_a_folder_under_its_own(page, datasets, tmp_path):
    files.write(tmp_path, {"dogs/more/a.png": 1, "b.png": 2})
    tab = page.locator(".graft-tab")
    with page.expect_file_chooser() as chooser:
        tab.get_by_role("button", name="Add folder").click()
    chooser.value.set_files(tmp_path / "dogs")
    expect(tab.get_by_title("dogs")).to_contain_text("1 picture")

    with page.expect_file_chooser() as chooser:
        tab.get_by_role("button", name="Add files").click()
    chooser.value.set_files(tmp_path / "b.png")
    dialog = page.locator("dialog[open]")
    for name, hint in (("nul", "reserved on Windows"), ("dogs", "dogs exists"), ("pets", "It will be a folder")):
        dialog.get_by_label("Name", exact=True).fill(name)
        expect(dialog).to_contain_text(hint)
    page.keyboard.press("Enter")
    tab.get_by_role("listitem").filter(has_text="pets").get_by_label("Use in the graph").click()
    wait_for_folder(page, "pets")
    assert sorted(tree(datasets)) == ["dogs/a.png", "pets/b.png"]


@pytest.mark.slow
def test_a_lost_connection_is_tried_again_and_cancel_keeps_whole_files(page, datasets, tmp_path):
    source = files.write(tmp_path / "clips", {"a.png": 1, "b.mp4": bytes(40_000_000)})
    page.route(re.compile("upload/bytes.*offset=0"), lambda route: route.abort(), times=1)
    page.route(re.compile("upload/bytes.*offset=[1-9]"), lambda route: None, times=1)  # it never gets an answer
    with page.expect_request(re.compile("offset=[1-9]")):
        drop(page, page.locator(".graft-drop-zone"), source)
    card = page.locator(".graft-upload").last
    expect(card).to_contain_text("1 of 2 files · 32 MB of 40 MB")
    card.get_by_role("button", name="Cancel").click()
    expect(card).to_contain_text("1 file added.Stopped early, without 1 file.")
    assert list(tree(datasets)) == ["clips/a.png"]

    drop(page, page.locator(".graft-drop-zone"), source)
    page.get_by_role("button", name="Add to it").click()
    expect(card).to_contain_text("1 file added. 1 already there.")
    assert tree(datasets / "clips") == tree(source)
