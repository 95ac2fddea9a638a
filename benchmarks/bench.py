"""Prints Graft's speed and memory beside other trainers', as Markdown tables."""

import argparse
import platform
import re
import tempfile

import torch
from bootstrap import ROOT
from measure import isolated, print_table


def steps(arguments: argparse.Namespace) -> None:
    gpu = torch.cuda.is_available()
    fits_flux = gpu and torch.cuda.get_device_properties(0).total_memory > 70e9
    trainers = [name for name in isolated("steps", "names") if re.search(arguments.trainers, name)]
    print(f"{torch.cuda.get_device_name() if gpu else platform.machine()}, torch {torch.__version__}\n")
    for case in arguments.cases or (["flux.1"] if fits_flux else ["flux-small", "flux-large"]):
        # Taking turns spreads any drift of the machine over all the trainers.
        rounds = [
            [isolated("steps", "time_steps", case, name, arguments.steps, arguments.threads) for name in trainers]
            for _ in range(arguments.rounds)
        ]
        best = [min(results, key=lambda r: (isinstance(r, str), r)) for results in zip(*rounds, strict=True)]
        unit = float("nan") if isinstance(best[0], str) else best[0][0]
        rows = [
            (name, result, "", "")
            if isinstance(result, str)
            else (name, f"{result[0]:.3f}", f"{result[0] / unit:.2f}", f"{result[1] / 2**20:,.0f}")
            for name, result in zip(trainers, best, strict=True)
        ]
        print_table([case, "Seconds a step", "Relative", "Peak MiB"], rows)


def datasets(arguments: argparse.Namespace) -> None:
    rows = []
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            isolated("encoding", "make_pictures", folder, count, 128, 96)
            for stage in ("cold", "warm", "one caption edited"):
                seconds, peak, pictures, texts = isolated("encoding", "time_graft", folder, stage, 64, "practice")
                rows.append((f"{count:,}, {stage}", f"{seconds:.2f}", f"{peak / 2**20:.0f}", pictures, texts))
    print_table(["Pictures", "Seconds", "Peak MiB", "Pictures encoded", "Texts encoded"], rows)
    with tempfile.TemporaryDirectory() as folder:
        isolated("encoding", "make_pictures", folder, 24, 4000, 3000)
        results = {
            "Graft": isolated("encoding", "time_graft", folder, "cold", 512, "taesd"),
            "ComfyUI's dataset nodes": isolated("encoding", "time_comfyui", folder, 592, "taesd"),
        }
    photographs = [(name, f"{result[0]:.2f}", f"{result[1] / 2**20:,.0f}") for name, result in results.items()]
    print_table(["24 JPEGs of 12 megapixels, cold", "Seconds", "Peak MiB"], photographs)


def memory(arguments: argparse.Namespace) -> None:
    rows = []
    for case, limit in (("flux.1", 4), ("flux.1", 3), ("qwen-image", 6), ("qwen-image", 4)):
        how, peak, estimate, plan = isolated("memory", "under_a_limit", case, limit)
        rows.append((case, limit, how, f"{peak / 2**30:.2f}", f"{estimate / 2**30:.2f}", plan.rpartition(", ")[0]))
    print_table(["fp8, 1024 px, rank 16", "Limit, GB", "How", "Peak", "Estimate", "Plan"], rows)
    if torch.cuda.is_available():
        times = [
            (case, *map("{:.2f}".format, isolated("memory", "streaming", case))) for case in ("flux.1", "qwen-image")
        ]
        print_table(["Seconds a step", "All streamed", "None streamed", "The copies alone"], times)
    else:
        size, grown = isolated("memory", "growth", "flux-2gb")
        print_table(["Weights in RAM, MiB", "Training adds"], [(f"{size / 2**20:,.0f}", f"{grown / 2**20:,.0f}")])


def runs(arguments: argparse.Namespace) -> None:
    step, extra, share = isolated("overhead", "measure", arguments.threads)
    row = f"{step:.3f}", f"{extra * 1000:.2f}", f"{share:.2%}"
    print_table(["Seconds a step", "Panel, metrics and checkpoints, ms a step", "Share"], [row])


def lessons(arguments: argparse.Namespace) -> None:
    for title, figures in isolated("lessons", "run", str(picture := ROOT / "docs" / "lessons.png")).items():
        print_table(["", title], [(name, f"{figure:.3g}") for name, figure in figures.items()])
    print(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cases", nargs="+", help="flux-small, flux-large or flux.1; by default what the machine holds"
    )
    parser.add_argument("--trainers", default="", help="a pattern for the rows to run")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=2, help="the fastest is reported")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", choices=["steps", "datasets", "memory", "runs", "lessons"])
    arguments = parser.parse_args()
    for part in (steps, datasets, memory, runs, lessons):
        if arguments.only in (None, part.__name__):
            part(arguments)


if __name__ == "__main__":
    main()
