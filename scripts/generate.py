"""Makes the files that are derived from the code. Name some, or it makes them all."""

import importlib
import sys
import tempfile

import bootstrap

MAKERS = {"help": "help_pages", "templates": "templates", "families": "families"}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - MAKERS.keys():
        sys.exit(f"Choose from {', '.join(MAKERS)}, and not {', '.join(unknown)}.")
    with tempfile.TemporaryDirectory() as base:
        bootstrap.load("--cpu", "--base-directory", base)
        for name in sys.argv[1:] or MAKERS:
            importlib.import_module(MAKERS[name]).main()
