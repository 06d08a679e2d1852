"""onnxruntime's side of the job `rows` of latency.R, with two threads."""

import argparse
import statistics
import time

import numpy as np
import onnxruntime


def run_rows(session: onnxruntime.InferenceSession, rows: int) -> None:
    inputs, times = {}, []
    for port in session.get_inputs():
        shape = [rows, *(size if isinstance(size, int) else 128 for size in port.shape[1:])]
        values = (1 + np.arange(1, np.prod(shape) + 1) % 7).reshape(shape, order="F")
        inputs[port.name] = values.astype(np.float32, "C") if "float" in port.type else np.ones(shape, np.int64)
    for _ in range(7):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    print(f"ms: {1e3 * statistics.median(times):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=int, nargs="?", default=1)
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    run_rows(onnxruntime.InferenceSession(arguments.model, options), arguments.rows)


if __name__ == "__main__":
    main()
