"""Time one plain depthwise convolution on the CPU with vulkonnx, onnxruntime and PyTorch, turn by turn.

Each takes an input in host memory to an output in host memory, and vulkonnx's answer is checked first.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper


def write_case(folder: Path, x: torch.Tensor, w: torch.Tensor, y: torch.Tensor) -> None:
    node = helper.make_node("Conv", ["x", "w"], ["y"], group=len(w), pads=[w.shape[-1] // 2] * 4)
    source, result = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name in "xy")
    graph = helper.make_graph([node], "depthwise", [source], [result], [numpy_helper.from_array(w.numpy(), "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    (folder / "test_data_set_0").mkdir()
    for name, value in (("input", x), ("output", y)):
        onnx.save_tensor(numpy_helper.from_array(value.numpy()), folder / "test_data_set_0" / f"{name}_0.pb")


def timed(run: Callable[[], object]) -> Callable[[], float]:
    """A function that gives the milliseconds of one warm run."""

    def once() -> float:
        start = time.perf_counter()
        run()
        return 1e3 * (time.perf_counter() - start)

    run()
    return once


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the vulkonnx binary")
    parser.add_argument("--shape", default="64x384x32x32")
    parser.add_argument("--filter", type=int, default=31, choices=range(1, 64, 2), metavar="ODD")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    x = torch.randn(*map(int, arguments.shape.split("x")))
    w = torch.randn(x.shape[1], 1, arguments.filter, arguments.filter)

    def convolve(images: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.conv2d(images, w, padding=arguments.filter // 2, groups=len(w))

    def call(*words: str) -> str:
        line = [arguments.command, *words, "--device", "cpu", "--threads", str(arguments.threads)]
        return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout

    # One of PyTorch's layouts can be thirty times slower, so a single image decides between them.
    layouts = [x, x.contiguous(memory_format=torch.channels_last)]
    laid_out = min(layouts, key=lambda images: timed(lambda: convolve(images[:1]))())

    with tempfile.TemporaryDirectory() as folder:
        write_case(Path(folder), x, w, convolve(laid_out))
        call("check", folder, "--rel", "1e-5")
        model, options = f"{folder}/model.onnx", onnxruntime.SessionOptions()
        options.intra_op_num_threads = arguments.threads
        session = onnxruntime.InferenceSession(model, options)
        sides = {
            "vulkonnx": lambda: float(re.findall(r"warm run: (\S+)", call("bench", model, "--seconds", "0"))[0]),
            f"onnxruntime {onnxruntime.__version__}": timed(lambda: session.run(None, {"x": x.numpy()})),
            f"PyTorch {torch.__version__}, in its faster layout": timed(lambda: convolve(laid_out)),
        }
        turns = [[side() for side in sides.values()] for _ in range(arguments.turns)]

    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    for name, median in zip(sides, medians, strict=True):
        print(f"{median:10.1f} ms  {name}")
    print(f"vulkonnx over the fastest of the others: {medians[0] / min(medians[1:]):.2f}")


if __name__ == "__main__":
    main()
