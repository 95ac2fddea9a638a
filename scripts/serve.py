"""Starts ComfyUI with Graft, and opens the editor on the Practice template. Arguments go to ComfyUI."""

import argparse
import socket
import subprocess
import sys
import time
import webbrowser
from pathlib import Path

from bootstrap import COMFYUI
from environment import DEV, with_import_path
from harness import command

PRACTICE = "/?template=Practice&source=graft"


def install_stock_templates() -> Path:
    """ComfyUI logs an error without its own. They are large, so only this command has them, in a folder of its own."""
    lines = (COMFYUI / "requirements.txt").read_text("utf-8").split()
    requirement = next(line for line in lines if line.startswith("comfyui-workflow-templates=="))
    folder = DEV / requirement.replace("==", "-")
    if not folder.exists():
        print("Installing ComfyUI's templates.", flush=True)
        subprocess.run([sys.executable, "-m", "pip", "install", "-qq", "--target", folder, requirement], check=True)
    return folder


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--port", type=int, default=8188)
    port = parser.parse_known_args()[0].port
    if is_listening(port):
        sys.exit(f"Another program has port {port}. Close it, or choose another with --port.")

    environment = with_import_path(install_stock_templates())
    print(f"Models, datasets and outputs are under {DEV / 'workspace'}", flush=True)
    with subprocess.Popen(command(DEV / "workspace", *sys.argv[1:]), env=environment) as server:
        while server.poll() is None and not is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            url = f"http://127.0.0.1:{port}{PRACTICE}"
            print(f"Opening {url}", flush=True)
            webbrowser.open(url)
    return server.returncode


if __name__ == "__main__":
    sys.exit(main())
