"""Export timm's and transformers' models with onnxruntime's answers, in the ONNX test layout.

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
IMAGE_MODELS: dict[str, tuple[str, int]] = {
    "bat_resnext26ts": ("bat_resnext26ts", 256),
    "resnet18": ("resnet18", 224),
    "resnet50": ("resnet50", 224),
    "mobilenetv3": ("mobilenetv3_large_100", 224),
    "inception_v3": ("inception_v3", 299),
    "convnext_tiny": ("convnext_tiny", 224),
    "vit_small": ("vit_small_patch16_224", 224),
}
# The layers and the features of each BERT. They take 128 tokens.
TEXT_MODELS: dict[str, tuple[int, int]] = {"bert_base": (12, 768), "minilm": (6, 384)}
MODELS: list[str] = [*IMAGE_MODELS, *TEXT_MODELS]


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """BERT, from tokens to their embeddings."""

    def __init__(self, layers: int, features: int) -> None:
        import transformers

        super().__init__()
        sizes = {"num_hidden_layers": layers, "hidden_size": features, "intermediate_size": 4 * features}
        self.bert = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.bert(tokens).last_hidden_state


def enliven(network: torch.nn.Module, side: int) -> torch.nn.Module:
    """Fresh networks start some branches at zero, which would hide a wrong kernel."""
    for name, parameter in network.named_parameters():
        if name.endswith("gamma"):
            torch.nn.init.uniform_(parameter, 0.1, 0.5)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.6, 1.0)
            torch.nn.init.normal_(layer.bias, std=0.1)
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.rand(8, 3, side, side) * (0.2 + 1.6 * torch.rand(8, 1, 1, 1)))
    return network.eval()


def create(name: str, lively: bool = True) -> torch.nn.Module:
    """Without `lively` it is quicker to make, and good only for timing."""
    torch.manual_seed(0)
    if name in TEXT_MODELS:
        return Encoder(*TEXT_MODELS[name]).eval()
    architecture, side = IMAGE_MODELS[name]
    network = timm.create_model(architecture)
    return enliven(network, side) if lively else network.eval()


def draw_input(name: str, batch: int) -> torch.Tensor:
    random = np.random.default_rng(0)
    if name in TEXT_MODELS:
        return torch.from_numpy(random.integers(1000, 30000, (batch, 128)))
    side = IMAGE_MODELS[name][1]
    return torch.from_numpy(random.random((batch, 3, side, side), dtype=np.float32))


def write_model(network: torch.nn.Module, value: torch.Tensor, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, (value,), path, input_names=["x"], output_names=["logits"], opset_version=18, dynamo=False
        )


def write_case(name: str, batch: int, folder: Path) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    network, value = create(name), draw_input(name, batch)
    write_model(network, value, folder / "model.onnx")
    (answer,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x": value.numpy()})
    onnx.save_tensor(onnx.numpy_helper.from_array(value.numpy()), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(answer), data / "output_0.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.names:
        write_case(name, arguments.batch, arguments.folder / name)


if __name__ == "__main__":
    main()
