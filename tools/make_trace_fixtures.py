#!/usr/bin/env python3
"""Writes the model that the profiler's tests run, and onnxruntime's profile of it. Needs onnx and onnxruntime."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FOLDER = Path(__file__).parent.parent / "tests/testthat/fixtures/traces"
RUNS = 3


def floats(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


def model() -> onnx.ModelProto:
    """Two branches that join, a copy, and a node that holds another."""
    branch = helper.make_graph([helper.make_node("Tanh", ["turned"], ["bent"], "tanh")], "branch", [], [floats("bent")])
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["left"], "product"),
        helper.make_node("Softmax", ["x"], ["right"], "softmax"),
        helper.make_node("Add", ["left", "right"], ["sum"], "add"),
        helper.make_node("Transpose", ["sum"], ["turned"], "transpose"),
        helper.make_node("If", ["flag"], ["y"], "choice", then_branch=branch, else_branch=branch),
    ]
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 8]),
        helper.make_tensor_value_info("flag", TensorProto.BOOL, []),
    ]
    weight = numpy_helper.from_array(np.eye(8, dtype=np.float32), "w")
    graph = helper.make_graph(nodes, "branches", inputs, [floats("y")], [weight])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def main() -> None:
    onnx.save(model(), FOLDER / "branches.onnx")
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = f"{scratch}/profile"
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(FOLDER / "branches.onnx", options)
        for _ in range(RUNS):
            session.run(None, {"x": np.ones((4096, 8), np.float32), "flag": np.array(True)})
        shutil.copy(session.end_profiling(), FOLDER / "onnxruntime.json")


if __name__ == "__main__":
    main()
