"""The other runtimes that the benchmark times. Each takes an input in host memory to an output in host memory."""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from tools.export_models import IMAGE_MODELS, create, draw_input

Run = Callable[[], object]


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    folder: Path


@dataclass(frozen=True)
class Setting:
    on_vulkan: bool
    threads: int
    dtype: str


@dataclass(frozen=True)
class Peer:
    name: str
    # It gives nothing for a model that the peer cannot run.
    load: Callable[[Case, Setting], Run | None]


def load_onnxruntime(case: Case, setting: Setting) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setting.threads
    session = onnxruntime.InferenceSession(case.folder / "model.onnx", options)
    inputs = {"x": draw_input(case.name, case.batch).numpy()}
    return lambda: session.run(None, inputs)


def load_torch(case: Case, setting: Setting) -> Run:
    """Eager, with cuDNN's own search for the fastest kernels, and with TF32 off."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    dtype = torch.float16 if setting.dtype == "f16" else torch.float32
    network, value = create(case.name, lively=False).to("cuda", dtype), draw_input(case.name, case.batch)
    cast = dtype if value.is_floating_point() else value.dtype

    def run() -> object:
        with torch.inference_mode():
            return network(value.cuda().to(cast)).float().cpu()

    return run


def load_ncnn(case: Case, setting: Setting) -> Run | None:
    import ncnn

    if case.name not in IMAGE_MODELS or case.batch > 1:
        return None
    pixels, folder = draw_input(case.name, 1).numpy()[0].copy(), case.folder / "ncnn"
    if not folder.exists():
        folder.mkdir()
        shutil.copy(case.folder / "model.onnx", folder)
        convert = [Path(sys.executable).with_name("pnnx"), "model.onnx", f"inputshape={[1, *pixels.shape]}", "fp16=0"]
        subprocess.run([str(word).replace(", ", ",") for word in convert], cwd=folder, capture_output=True, check=False)
    network = ncnn.Net()
    network.opt.num_threads, network.opt.use_vulkan_compute = setting.threads, setting.on_vulkan
    network.opt.use_fp16_packed = network.opt.use_fp16_storage = setting.dtype == "f16"
    network.opt.use_fp16_arithmetic = network.opt.use_bf16_storage = False
    if network.load_param(str(folder / "model.ncnn.param")) or network.load_model(str(folder / "model.ncnn.bin")):
        return None

    def run() -> object:
        with network.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(pixels))
            return np.array(extractor.extract("out0")[1])

    expected = onnx.numpy_helper.to_array(onnx.load_tensor(case.folder / "test_data_set_0/output_0.pb")).ravel()
    got = np.ravel(run())
    is_right = got.shape == expected.shape and np.linalg.norm(got - expected) < 0.05 * np.linalg.norm(expected)
    return run if is_right else None


def find_peers(setting: Setting) -> list[Peer]:
    """Those that are installed, and can use the same kind of device."""
    peers = []
    if not setting.on_vulkan:
        peers.append(Peer(f"onnxruntime {onnxruntime.__version__}", load_onnxruntime))
    if setting.on_vulkan and torch.cuda.is_available():
        peers.append(Peer(f"PyTorch {torch.__version__} with cuDNN {torch.backends.cudnn.version()}", load_torch))
    if importlib.util.find_spec("ncnn"):
        import ncnn

        if not setting.on_vulkan or ncnn.get_gpu_count():
            peers.append(Peer(f"ncnn {ncnn.__version__}", load_ncnn))
    return peers
