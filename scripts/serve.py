"""Starts ComfyUI with Graft, and opens the editor. Arguments go to ComfyUI."""

import subprocess
import sys

from environment import DEV
from harness import command

if __name__ == "__main__":
    print(f"Models, datasets and outputs are under {DEV / 'workspace'}")
    sys.exit(subprocess.run(command(DEV / "workspace", "--auto-launch", *sys.argv[1:])).returncode)
