"""Write inst/extdata/bat_tiny.onnx, and print onnxruntime's answer for the R tests' input."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from export_models import enliven, write_model
from timm.models.byobnet import ByoBlockCfg, ByobNet, ByoModelCfg

PATH = Path(__file__).parents[1] / "inst" / "extdata" / "bat_tiny.onnx"
SHAPE = (1, 3, 64, 64)

# BAT-ResNeXt26ts's stem and blocks, with two narrow stages in place of four wide ones.
CONFIG = ByoModelCfg(
    blocks=(
        ByoBlockCfg(type="bottle", d=1, c=64, s=1, gs=8, br=0.25),
        ByoBlockCfg(type="bottle", d=1, c=128, s=2, gs=8, br=0.25),
    ),
    stem_chs=16,
    stem_type="tiered",
    stem_pool="maxpool",
    act_layer="silu",
    attn_layer="bat",
    attn_kwargs={"block_size": 4},
)


def main() -> None:
    torch.manual_seed(0)
    write_model(enliven(ByobNet(CONFIG, num_classes=10), SHAPE[-1]), torch.rand(SHAPE), PATH)
    onnx.checker.check_model(PATH)
    image = np.sin(np.arange(1, np.prod(SHAPE) + 1)).astype(np.float32).reshape(SHAPE)
    print(onnxruntime.InferenceSession(PATH).run(None, {"x": image})[0].tolist())


if __name__ == "__main__":
    main()
