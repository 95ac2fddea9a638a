"""Graft's routes, served in this process."""

import asyncio
import json
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from graft.nodes.routes import routes


@dataclass
class Reply:
    status: int
    body: bytes
    headers: dict

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)


@contextmanager
def serving():
    """Gives `call(path, method, body, **query)`."""

    async def start():
        application = web.Application()
        application.add_routes(routes)
        client = TestClient(TestServer(application))
        await client.start_server()
        return client

    async def request(method, path, body, parameters):
        async with client.request(method, f"/graft/{path}", params=parameters, json=body) as reply:
            return Reply(reply.status, await reply.read(), dict(reply.headers))

    with asyncio.Runner() as runner:
        client = runner.run(start())
        yield lambda path, method="GET", body=None, **parameters: runner.run(request(method, path, body, parameters))
        runner.run(client.close())
