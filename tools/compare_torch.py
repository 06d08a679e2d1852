"""Check the vulkonnx command on a GPU, time it beside PyTorch on the same card, and print a table.

It needs no R and no network. Both sides compute in float32, with TF32 off, and are timed from an input in host memory
to an output in host memory. PyTorch runs eagerly, with cuDNN's own search for the fastest kernels.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from export_models import MODELS, create, write_case


def median_ms(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 20 or sum(times[5:]) < 0.5:
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[5:])


@torch.inference_mode()
def time_torch(name: str, batch: int) -> tuple[float, float]:
    """From host to host, and with the input and the output left on the GPU."""
    side = MODELS[name][1]
    network, image = create(name).cuda(), torch.rand(batch, 3, side, side)
    resident = image.cuda()
    return median_ms(lambda: network(image.cuda()).cpu()), median_ms(lambda: network(resident))


def time_vulkonnx(command: Path, case: Path) -> float:
    def call(*arguments: str | Path) -> str:
        return subprocess.run(
            [command, *arguments, "--device", "vulkan"], check=True, capture_output=True, text=True
        ).stdout

    call("check", case, "--rel", "1e-3")
    return float(re.findall(r"warm run: (\S+)", call("bench", case / "model.onnx", "--seconds", "0.5"))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the vulkonnx binary")
    parser.add_argument("cases", nargs="+", help="such as resnet50:32, for a model and a batch size")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")
    print("| model | batch | vulkonnx, ms | PyTorch, ms | ratio | PyTorch without transfers, ms |\n" + "|---" * 6 + "|")
    for name, batch in (case.split(":") for case in arguments.cases):
        with tempfile.TemporaryDirectory() as folder:
            write_case(name, int(batch), Path(folder))
            ours = time_vulkonnx(arguments.command, Path(folder))
        theirs, resident = time_torch(name, int(batch))
        print(f"| {name} | {batch} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} | {resident:.2f} |", flush=True)


if __name__ == "__main__":
    main()
