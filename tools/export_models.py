"""Export timm's image models with onnxruntime's answers, in the ONNX test layout.

The weights are seeded, so nothing is downloaded.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import timm
import torch

# Our name for each model, with timm's name and the side of its image.
MODELS: dict[str, tuple[str, int]] = {
    "bat_resnext26ts": ("bat_resnext26ts", 256),
    "resnet18": ("resnet18", 224),
    "resnet50": ("resnet50", 224),
    "mobilenetv3": ("mobilenetv3_large_100", 224),
    "inception_v3": ("inception_v3", 299),
    "vit_small": ("vit_small_patch16_224", 224),
}


def enliven(network: torch.nn.Module, side: int) -> torch.nn.Module:
    """Fresh networks start some branches at zero, which would hide a wrong kernel."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.6, 1.0)
            torch.nn.init.normal_(layer.bias, std=0.1)
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.rand(8, 3, side, side) * (0.2 + 1.6 * torch.rand(8, 1, 1, 1)))
    return network.eval()


def create(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    architecture, side = MODELS[name]
    return enliven(timm.create_model(architecture), side)


def write_model(network: torch.nn.Module, image: torch.Tensor, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, (image,), path, input_names=["x"], output_names=["logits"], opset_version=18, dynamo=False
        )


def write_case(name: str, batch: int, folder: Path) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    side = MODELS[name][1]
    image = np.random.default_rng(0).random((batch, 3, side, side), dtype=np.float32)
    write_model(create(name), torch.from_numpy(image), folder / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x": image})
    onnx.save_tensor(onnx.numpy_helper.from_array(image), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(logits), data / "output_0.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.names:
        write_case(name, arguments.batch, arguments.folder / name)


if __name__ == "__main__":
    main()
