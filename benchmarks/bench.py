"""Prints Graft's speed and memory beside other trainers', as Markdown tables."""

import argparse
import platform
import re
import socket
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product, starmap
from operator import itemgetter
from typing import Any

import torch
from bootstrap import ROOT
from measure import isolated, print_table
from modelled import tables as modelled_tables
from turns import mean_seconds

_CPU_CASES = [f"{family}-{size}" for family in ("flux", "wan", "sdxl") for size in ("small", "large")] + ["sdxl-thin"]


def default_cases() -> list[str]:
    large_gpu = torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory > 70e9
    return ["flux.1", "qwen-image", "sdxl"] if large_gpu else _CPU_CASES


def _cases(arguments: argparse.Namespace) -> list[str]:
    return arguments.cases or default_cases()


def _timed_rows(table: str, case: str, arguments: argparse.Namespace) -> Iterator[tuple[str, ...]]:
    trainers = [name for name in isolated("steps", "names", table) if re.search(arguments.trainers, name)]
    results: dict[str, list[Any]] = {name: [] for name in trainers}
    # Taking turns spreads any drift of the machine over all the trainers.
    for turn, name in product(range(1, arguments.rounds + 1), trainers):
        failure = ""
        try:
            timing = isolated("steps", "time_steps", table, case, name, arguments.steps, arguments.threads)
            results[name].append(timing)
        except ChildProcessError as error:  # such as a trainer that does not fit
            failure = str(error).splitlines()[-1][:200]
        if turn < arguments.rounds:
            continue
        if not results[name]:
            yield name, f"failed: {failure}", "", "", ""
            continue
        seconds, peak, gap = min(results[name], key=itemgetter(0))
        unit = min((timing[0] for timing in results[trainers[0]]), default=float("nan"))
        gradient = "" if gap is None else f"{gap:.1e}"
        yield name, f"{seconds:.3f}", f"{seconds / unit:.2f}", f"{peak / 2**20:,.0f}", gradient


def _compare(table: str, case: str, arguments: argparse.Namespace) -> None:
    header = [case, "Seconds a step", "Relative", "Peak MiB", "Gradient against fp32"]
    print_table(header, _timed_rows(table, case, arguments))


def modelled(arguments: argparse.Namespace) -> None:
    modelled_tables.steps(arguments.against, arguments.cases)


def whole_run(arguments: argparse.Namespace) -> None:
    modelled_tables.whole_run()


def pricing(arguments: argparse.Namespace) -> None:
    modelled_tables.pricing(arguments.cases or _CPU_CASES[:6])


def steps(arguments: argparse.Namespace) -> None:
    machine = torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine()
    print(f"{machine}, torch {torch.__version__}\n")
    for case in _cases(arguments):
        _compare("steps", case, arguments)


def arithmetic(arguments: argparse.Namespace) -> None:
    """On a CPU: the default step beside the exact one, and beside the strongest peer."""
    trainers = [name for name in isolated("steps", "names", "arithmetic") if re.search(arguments.trainers, name)]

    def row(case: str) -> list[str]:
        seconds = mean_seconds("arithmetic", case, trainers, arguments.steps)
        return [case, *(f"{seconds[name]:.2f}" for name in trainers)]

    cases = arguments.cases or ["flux-wide", "wan-wide", "flux-small", "wan-small"]
    print_table(["Seconds a step", *trainers], map(row, cases))


def int8_learning(arguments: argparse.Namespace) -> None:
    def row(task: str) -> tuple[str, ...]:
        exact, rounded = zip(*isolated("int8_learning", "gains", task), strict=True)
        by_seed = ", ".join(f"{gain / exact_gain:.1%}" for gain, exact_gain in zip(rounded, exact, strict=True))
        return task, f"{sum(exact) / len(exact):.4g}", f"{sum(rounded) / sum(exact):.1%}", by_seed

    print_table(["", "Fall in held-out loss, exact", "In 8 bits, of that", "By seed"], map(row, ["DINOv2", "DDPM"]))


def algorithms(arguments: argparse.Namespace) -> None:
    for case in arguments.cases or _cases(arguments)[:1]:
        _compare("algorithms", case, arguments)


def capped(arguments: argparse.Namespace) -> None:
    """As on a 24 GB GPU."""
    for case in arguments.cases or _cases(arguments)[: 2 * torch.cuda.is_available()]:
        _compare("capped", case, arguments)


def start(arguments: argparse.Namespace) -> None:
    rows = [(case, f"{isolated('steps', 'time_start', case, arguments.threads):.2f}") for case in _cases(arguments)]
    print_table(["", "Seconds before the first step"], rows)


def convergence(arguments: argparse.Namespace) -> None:
    for task, methods, seeds in (("toadstools", None, 3), ("cat", 4, 3), ("dinov2", 4, 9)):  # the last is the noisiest
        found = isolated("convergence", "compare", task, methods, seeds)
        rows = [(name, rate, f"{loss:.4f}", f"{share:.2f}" if share else "never") for name, rate, loss, share in found]
        print_table([task, "Rate, against the default", "Final loss", "Share of AdamW's time"], rows)


def learning(arguments: argparse.Namespace) -> None:
    """About two hours. Delete the file of its runs to measure anew."""
    file = str(ROOT / ".dev" / "learning.jsonl")
    for task in ("DDPM, faces", "DDPM, astronaut"):
        print_table([task, "Gain, %"], isolated("learning", "seen", task, file))
    for task in ("DDPM, poster style", "DINOv2, motorcycle"):
        print_table([task, "Gain, %", "Of the best"], isolated("learning", "unseen", task, file))


def datasets(arguments: argparse.Namespace) -> None:
    rows = []
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            isolated("encoding", "make_pictures", folder, count, 128, 96)
            for stage in ("cold", "warm", "one caption edited"):
                seconds, peak, pictures, texts = isolated("encoding", "time_graft", folder, stage, 64, "practice")
                rows.append((f"{count:,}, {stage}", f"{seconds:.2f}", f"{peak / 2**20:.0f}", pictures, texts))
    print_table(["Pictures", "Seconds", "Peak MiB", "Pictures encoded", "Texts encoded"], rows)


def videos(arguments: argparse.Namespace) -> None:
    rows = []
    for name, (frames, stride) in product(("a.avi", "a.mts"), ((170, 17), (1700, 17), (1700, 170))):
        with tempfile.TemporaryDirectory() as folder:
            isolated("encoding", "make_video", folder, name, frames, stride)
            seconds, peak, clips = isolated("encoding", "time_video", folder)
            rows.append((name, f"{frames:,}", clips, f"{seconds:.1f}", f"{peak / 2**20:.0f}"))
    print_table(["Video", "Frames", "Clips", "Seconds", "Peak MiB"], rows)


def photographs(arguments: argparse.Namespace) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        isolated("encoding", "make_pictures", folder, 12, 4000, 3000)
        for vae in ("Wan's at width 4", "TAESD"):
            ours = isolated("encoding", "time_graft", folder, "cold", 512, vae)
            theirs = isolated("encoding", "time_comfyui", folder, 592, vae)  # the same area
            rows.append(
                (vae, *(f"{r[0]:.2f} s, {r[1] / 2**20:,.0f} MiB" for r in (ours, theirs)), f"{theirs[0] / ours[0]:.1f}")
            )
    print_table(["12 JPEGs of 12 megapixels, cold, by VAE", "Graft", "ComfyUI's dataset nodes", "Ratio"], rows)


def _under_limits(*limits: tuple[str, float]) -> None:
    def row(case: str, limit: float) -> tuple[object, ...]:
        found = isolated("memory", "under_a_limit", case, limit)
        sizes = (f"{found[name] / 2**30:.2f}" for name in ("peak", "reserved", "estimate"))
        seconds = f"{found['seconds']:.2f}" if found["measured"] else "traced only"
        return case, limit, seconds, *sizes, found["plan"].rpartition(", ")[0]

    header = ["fp8, 1024 px, rank 16", "Limit, GB", "Seconds a step", "Peak", "Reserved", "Estimate", "Plan"]
    print_table(header, starmap(row, limits))


def small_gpu(arguments: argparse.Namespace) -> None:
    _under_limits(*((case, 8) for case in arguments.cases or ["flux.1"]))


def check(arguments: argparse.Namespace) -> None:
    """Check Installation on fp8 weights. Its report ends with the time that it took."""
    for case in arguments.cases or ["flux.1" if torch.cuda.is_available() else "flux-small"]:
        report, passed = isolated("steps", "check", case)
        print(f"{case}\n\n{textwrap.indent(report, '    ')}\n", flush=True)
        if not passed:
            sys.exit(1)


def memory(arguments: argparse.Namespace) -> None:
    _under_limits(("flux.1", 2.5), ("qwen-image", 3))
    if torch.cuda.is_available():
        times = (
            (case, *map("{:.2f}".format, isolated("memory", "streaming", case))) for case in ("flux.1", "qwen-image")
        )
        print_table(["Seconds a step", "All streamed", "None streamed", "The copies alone"], times)
    else:
        size, grown = isolated("memory", "growth", "flux-2gb")
        print_table(["Weights in RAM, MiB", "Training adds"], [(f"{size / 2**20:,.0f}", f"{grown / 2**20:,.0f}")])


def runs(arguments: argparse.Namespace) -> None:
    step, extra, share = isolated("overhead", "measure", arguments.threads)
    row = f"{step:.3f}", f"{extra * 1000:.2f}", f"{share:.2%}"
    print_table(["Seconds a step", "Panel, metrics and checkpoints, ms a step", "Share"], [row])


def browsing(arguments: argparse.Namespace) -> None:
    print_table(["The sidebar", "Measured"], isolated("browsing", "measure").items())


def gallery(arguments: argparse.Namespace) -> None:
    print_table(["The gallery", "Measured"], isolated("gallery", "measure").items())


def ranks(arguments: argparse.Namespace) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    one = isolated("ranks", "measure", 0, 1, port)
    with ThreadPoolExecutor() as pool:
        two, _ = pool.map(lambda rank: isolated("ranks", "measure", rank, 2, port), range(2))
    row = f"{one[0]:.2f}", f"{two[0]:.2f}", f"{two[0] / one[0]:.2f}", f"{two[1] / 1e6:.1f}"
    print_table(["Samples a second, one rank", "Two ranks", "Ratio", "Gradient, MB"], [row])


def lessons(arguments: argparse.Namespace) -> None:
    for title, figures in isolated("lessons", "run", str(picture := ROOT / "docs" / "lessons.png")).items():
        print_table(["", title], [(name, f"{figure:.3g}") for name, figure in figures.items()])
    print(picture)


def distilled(arguments: argparse.Namespace) -> None:
    picture = ROOT / "docs" / "distilled.png"
    rows = []
    for name, seeds in isolated("distilled", "run", str(picture)).items():
        columns = zip(*seeds, strict=True)
        rows.append([name, *(", ".join(f"{figure:.1f}" for figure in column) for column in columns)])
    print_table(["By seed", "Built-in cfg", "Drift", "Toadstool error"], rows)
    print(picture)


def conditioning(arguments: argparse.Namespace) -> None:
    picture = ROOT / "docs" / "edit.png"
    shares = isolated("conditioning", "run", str(picture))
    rows = [(name, f"{before:.0%}", f"{after:.0%}") for name, (before, after) in shares.items()]
    print_table(["Samples that are right", "Without the adapter", "With it"], rows)
    print(picture)


def copying(arguments: argparse.Namespace) -> None:
    tables = isolated("copying", "run")
    print_table(["Subject, pictures", "Step", "Likeness", "Copy", "Variety", "Copies", "Flags"], tables["runs"])
    print_table(["New pictures taken for copies", "Of 4 pictures", "Of 24"], tables["new"])


def strangers(arguments: argparse.Namespace) -> None:
    rows = []
    for task, seeds, clean_seeds in (
        ("DDPM, poster style", [1, 2, 3, 4, 5], [11]),
        ("DINOv2, motorcycle", [6, 7, 8, 9, 10], [12]),
        ("captions", list(range(21, 31)), [31, 32]),
    ):
        listed, planted, others = zip(*isolated("strangers", "trials", task, seeds, 3), strict=True)
        *_, clean = zip(*isolated("strangers", "trials", task, clean_seeds, 0), strict=True)
        rows.append([task, *(", ".join(map(str, counts)) for counts in (listed, planted, others, clean))])
    header = ["By trial", "Of 3 planted, least typical", "Flagged", "Others flagged", "Flagged with none planted"]
    print_table(header, rows)


PARTS = {
    part.__name__: part
    for part in (
        *(modelled, whole_run, pricing, arithmetic, int8_learning),
        *(steps, algorithms, capped, start, check, datasets, videos, photographs, copying),
        strangers,
        *(small_gpu, memory, runs, browsing, gallery, ranks, lessons, distilled, conditioning, convergence, learning),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=list(PARTS), help="all of them take about five hours"
    )
    parser.add_argument("--cases", nargs="+", help="from cases.py; by default what the machine holds")
    parser.add_argument("--trainers", default="", help="a pattern for the rows to run")
    parser.add_argument("--against", default="0970304", help="the commit that `modelled` compares with")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=1, help="the fastest is reported")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.only:
        PARTS[name](arguments)


if __name__ == "__main__":
    main()
