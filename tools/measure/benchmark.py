"""Export models, check vulkonnx's answers, time it turn by turn against the peers that are there, and print a table.

It needs no R and no network. A ratio is our time over the peer's.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

import torch

from tools.export_models import MODELS, write_case
from tools.measure.peers import Case, Peer, Run, Setting, find_peers

# The relative L2 error that an answer may have.
TOLERANCES = {"f32": "1e-3", "f16": "2e-2"}


class Command:
    """The vulkonnx binary."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.path, self.seconds, self.dtype = arguments.command, arguments.seconds, arguments.dtype
        self.options = ["--device", arguments.device, "--dtype", self.dtype, "--threads", str(arguments.threads)]

    def call(self, *words: str | Path) -> str:
        done = subprocess.run([self.path, *words], capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"vulkonnx {words[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def on_model(self, verb: str, case: Case, *words: str) -> str:
        data = case.folder / "test_data_set_0"
        return self.call(verb, case.folder / "model.onnx", "--data", data, *words, *self.options)

    def check(self, case: Case) -> None:
        self.call("check", case.folder, "--rel", TOLERANCES[self.dtype], *self.options)

    def time(self, case: Case) -> tuple[float, str]:
        """The median milliseconds of a warm run, and the device."""
        report = self.on_model("bench", case, "--seconds", str(self.seconds))
        return float(re.findall(r"warm run: (\S+)", report)[0]), re.findall(r"device: (.*)", report)[0]

    def describe(self, device: str) -> str:
        lines = self.call("devices").splitlines()
        return next((line for line in lines if device in line), lines[0]).split(maxsplit=1)[1]


def export(case: Case) -> None:
    if not (case.folder / "test_data_set_0" / "output_0.pb").exists():
        torch.set_num_threads(2)
        write_case(case.name, case.batch, case.folder)


def median_ms(run: Run, seconds: float) -> float:
    run(), run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def measure(command: Command, case: Case, peers: list[Peer], setting: Setting, rounds: int) -> tuple[list[str], str]:
    """A row's cells, and the device. Each side has the best of its rounds."""
    runs = [peer.load(case, setting) for peer in peers]
    ours, theirs = [], [float("inf")] * len(peers)
    for _ in range(rounds):
        ours.append(command.time(case))
        theirs = [
            min(best, median_ms(run, command.seconds)) if run else best for run, best in zip(runs, theirs, strict=True)
        ]
    best, device = min(ours)
    cells = [
        [f"{other:.2f}", f"{best / other:.2f}"] if run else ["cannot run it", ""]
        for run, other in zip(runs, theirs, strict=True)
    ]
    return [case.name, str(case.batch), f"{best:.2f}", *(cell for pair in cells for cell in pair)], device


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("cases", nargs="*", default=MODELS, help=f"NAME or NAME:BATCH, of {', '.join(MODELS)}")
    parser.add_argument("--command", type=Path, required=True, help="a prebuilt vulkonnx, in place of a new build")
    parser.add_argument("--models", type=Path, required=True, help="where exported models are kept")
    parser.add_argument("--device", default="vulkan", help="cpu, vulkan or vulkan:N")
    parser.add_argument("--dtype", choices=list(TOLERANCES), default="f32")
    parser.add_argument("--threads", type=int, default=2, help="for each side")
    parser.add_argument("--tune", action="store_true", help="run `vulkonnx tune` on each model first")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each side's turn")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    command, setting = Command(arguments), Setting(arguments.device != "cpu", arguments.threads, arguments.dtype)
    named = [(text.partition(":")[0], int(text.partition(":")[2] or 1)) for text in arguments.cases]
    cases = [Case(name, batch, arguments.models / f"{name}_{batch}") for name, batch in named]
    with multiprocessing.get_context("fork").Pool(max(1, (os.cpu_count() or 1) // 2)) as pool:
        pool.map(export, cases, chunksize=1)

    peers = find_peers(setting)
    columns = ["model", "batch", "vulkonnx, ms", *(text for peer in peers for text in (f"{peer.name}, ms", "ratio"))]
    print(f"| {' | '.join(columns)} |")
    print("|---" * len(columns) + "|")
    for case in cases:
        if arguments.tune:
            command.on_model("tune", case)
        command.check(case)
        cells, device = measure(command, case, peers, setting, arguments.rounds)
        print(f"| {' | '.join(cells)} |", flush=True)

    tuned = " --tune" if arguments.tune else ""
    flags = f"--device {arguments.device} --dtype {setting.dtype} --threads {setting.threads}{tuned}"
    flags += f" --rounds {arguments.rounds} --seconds {arguments.seconds}"
    print(f"\n{command.describe(device)}. `tools/bench {flags}`")


if __name__ == "__main__":
    main()
