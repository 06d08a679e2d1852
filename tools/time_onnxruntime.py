"""onnxruntime's side of the jobs `decode` and `rows` of measure_latency.R, with two threads."""

import argparse
import statistics
import time

import numpy as np
import onnxruntime


def decode(session: onnxruntime.InferenceSession) -> None:
    past = [port for port in session.get_inputs() if port.name not in ("input_ids", "position_ids")]
    cache = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in past]
    ids, times = [464], []
    for step in range(200):
        start = time.perf_counter()
        inputs = {port.name: part for port, part in zip(past, cache, strict=True)}
        logits, *cache = session.run(None, {"input_ids": [ids[-1:]], "position_ids": [[step]], **inputs})
        ids.append(int(logits.argmax()))
        times.append(time.perf_counter() - start)
    checksum = sum(place * token for place, token in enumerate(ids, 1))
    print(f"ms after the first token: {1e3 * sum(times[1:]):.0f}; checksum: {checksum}")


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
    parser.add_argument("job", choices=["decode", "rows"])
    parser.add_argument("model")
    parser.add_argument("rows", type=int, nargs="?", default=1)
    arguments, options = parser.parse_args(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(arguments.model, options)
    if arguments.job == "decode":
        decode(session)
    else:
        run_rows(session, arguments.rows)


if __name__ == "__main__":
    main()
