"""The routes for uploads and for the list of datasets, over real HTTP."""

import asyncio
import socket
import time
from urllib.parse import urlsplit

import files
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from harness import Server
from uploads import expected, tree

from graft.nodes.routes import routes, uploads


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
