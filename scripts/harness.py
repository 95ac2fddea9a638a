"""Starts a real ComfyUI server with Graft installed, and drives it through its HTTP API."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

import requests
from bootstrap import COMFYUI, device_flags
from environment import install_pack

type Graph = dict[str, dict[str, Any]]


def command(base: Path, *flags: str) -> list[str]:
    """Everything that this server writes goes under `base`."""
    install_pack(base)
    for folder in ("user", "datasets"):
        (base / folder).mkdir(exist_ok=True)
    database = f"sqlite:///{(base / 'user' / 'comfyui.db').as_posix()}"
    own = ["--base-directory", str(base), "--database-url", database, "--disable-api-nodes"]
    return [sys.executable, str(COMFYUI / "main.py"), *own, *device_flags(), *flags]


def node(kind: str, **inputs: Any) -> dict[str, Any]:
    return {"class_type": kind, "inputs": inputs}


class Server:
    def __init__(self, base: Path, *flags: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.base, self.url, self.log = base, f"http://127.0.0.1:{port}", base / f"server-{port}.log"
        words = command(base, "--port", str(port), *flags)
        self.http = requests.Session()
        self.http.trust_env = False  # no proxy for this machine
        environment = os.environ | {"PYTHONIOENCODING": "utf-8"}  # of its log alone
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(words, stdout=log, stderr=subprocess.STDOUT, env=environment)

    def __enter__(self) -> Self:
        deadline = time.monotonic() + 300
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.get("/system_stats")
                return self
            except requests.ConnectionError:
                time.sleep(0.1)
        self.kill()
        raise RuntimeError(f"ComfyUI did not start:\n{self.log.read_text('utf-8', errors='replace')[-3000:]}")

    def __exit__(self, *exception: Any) -> None:
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def get(self, path: str) -> Any:
        return self.http.get(self.url + path, timeout=60).json()

    def post(self, path: str, body: Any = None) -> requests.Response:
        return self.http.post(self.url + path, json=body or {}, timeout=60)

    def queue(self, graph: Graph) -> str:
        reply = self.post("/prompt", {"prompt": graph, "client_id": "harness"}).json()
        if "prompt_id" not in reply or reply["node_errors"]:
            raise RuntimeError(f"ComfyUI refused the workflow: {reply}")
        return reply["prompt_id"]

    def wait(self, job: str, seconds: float = 1800) -> dict[str, Any]:
        """The outputs of each node. Raises if the job failed or was cancelled."""
        deadline = time.monotonic() + seconds
        while not (history := self.get(f"/history/{job}")):
            if time.monotonic() > deadline:
                raise TimeoutError(f"The workflow did not finish in {seconds} s.")
            time.sleep(0.1)
        status = history[job]["status"]
        if status["status_str"] != "success":
            event, details = status["messages"][-1]
            trace = "".join(details.get("traceback", [])[-4:])
            raise RuntimeError(f"{trace}{details.get('node_type')}: {details.get('exception_message', event)}")
        return history[job]["outputs"]

    def run(self, graph: Graph) -> dict[str, Any]:
        return self.wait(self.queue(graph))

    def images(self, output: dict[str, Any]) -> list[Path]:
        return [self.base / image["type"] / image["subfolder"] / image["filename"] for image in output["images"]]
