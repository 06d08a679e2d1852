"""Write shapes_tiny in inst/extdata, and the tests' images with torchvision's tensors."""

import base64
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageDraw, ImageOps
from torchvision import transforms

ROOT = Path(__file__).parents[1]
SHAPES = ["circle", "square", "triangle"]
SIDE = 32


def draw(shape: str, side: int, random: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (side, side), tuple(random.integers(170, 256, 3)))
    x, y, radius = side * random.uniform([0.42, 0.42, 0.24], [0.58, 0.58, 0.38])
    corners = {"circle": 40, "square": 4, "triangle": 3}[shape]
    colour, turn = tuple(random.integers(0, 130, 3)), random.uniform(-15, 15)
    ImageDraw.Draw(image).regular_polygon((x, y, radius), corners, turn, colour)
    return image


def write_classifier() -> dict[str, Any]:
    folder, random = ROOT / "inst" / "extdata" / "shapes_tiny", np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    prepare = transforms.Compose([transforms.Resize(SIDE), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    labels = torch.arange(900) % 3
    images = torch.stack([prepare(draw(SHAPES[label], 2 * SIDE, random)) for label in labels])
    layers: list[torch.nn.Module] = []
    for before, after in [(3, 8), (8, 16), (16, 16)]:
        layers += [torch.nn.Conv2d(before, after, 3, 2, 1), torch.nn.BatchNorm2d(after), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(16 * 4 * 4, 3))
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for rows in torch.randint(len(labels), (300, 32)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images[rows]), labels[rows], label_smoothing=0.05).backward()
        optimizer.step()
    with warnings.catch_warnings(action="ignore"):
        ports: dict[str, Any] = {"input_names": ["pixel_values"], "output_names": ["logits"]}
        axes = {name: {0: "batch"} for name in ("pixel_values", "logits")}
        torch.onnx.export(
            network.eval(), (images[:1],), folder / "model.onnx", dynamic_axes=axes, dynamo=False, **ports
        )
    (folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(SHAPES))}) + "\n")

    paths = [folder / name for name in ("circle.png", "square.jpg", "triangle.webp")]
    for path in paths:
        draw(path.stem, 96, random).save(path)
    shares = network(torch.stack([prepare(Image.open(path)) for path in paths])).softmax(1)
    return {"shapes": shares.tolist()}


def write_files(folder: Path) -> None:
    """One picture with no symmetry, in each way that it may be stored."""
    y, x = np.mgrid[:29, :43]
    channels = [x * 6, 128 + 100 * np.sin(y / 4) * np.cos(x / 6), 40 + 4 * y + 90 * ((x > 25) & (y < 12))]
    colour = Image.fromarray(np.stack(channels, 2).astype(np.uint8))
    grey = colour.convert("L")
    deep = Image.fromarray(np.array(grey).astype(np.uint16) * 257)
    clear = Image.merge("RGBA", [*colour.split(), grey])
    kinds = {"colour": colour, "grey": grey, "palette": colour.quantize(64), "alpha": clear, "deep": deep}
    for name, image in kinds.items():
        image.save(folder / f"{name}.png")
        image.save(folder / f"{name}.tif", compression="tiff_lzw")
    # libtiff writes the lowest bit first where FillOrder, tag 266, is 2.
    colour.save(folder / "reversed-lzw.tif", compression="tiff_lzw", tiffinfo={266: 2})
    grey.convert("1").save(folder / "reversed-fax.tif", compression="group4", tiffinfo={266: 2})
    # Its fourth band has no stated meaning, as infrared has none. Tag 317 is the predictor.
    clear.convert("RGBX").save(folder / "four-bands.tif", compression="tiff_lzw", tiffinfo={317: 2})
    kinds["palette"].save(folder / "big-palette.tif", big_tiff=True)
    clear.convert("LA").save(folder / "grey-alpha.png")
    grey.convert("1").save(folder / "bits.png")
    colour.save(folder / "colour.jpg")
    colour.save(folder / "progressive.jpg", progressive=True)
    colour.convert("CMYK").save(folder / "cmyk.jpg")
    grey.save(folder / "grey.jpg")
    colour.save(folder / "colour.webp")
    clear.save(folder / "alpha.webp", lossless=True)
    for orientation, suffix in [*((number, "jpg") for number in range(2, 9)), (6, "png"), (6, "webp"), (3, "tif")]:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        colour.save(folder / f"turned-{orientation}.{suffix}", exif=exif)


def upright(path: Path) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(path))
    # Pillow clips 16 bits where they should be scaled.
    return (Image.fromarray((np.array(image) // 257).astype(np.uint8)) if "16" in image.mode else image).convert("RGB")


def encoded(image: Image.Image) -> str:
    return base64.b64encode(image.tobytes()).decode()


def write_images() -> dict[str, Any]:
    folder = ROOT / "tests" / "testthat" / "fixtures" / "images"
    folder.mkdir(parents=True, exist_ok=True)
    write_files(folder)
    crop = transforms.Compose([transforms.Resize(16), transforms.CenterCrop(14)])
    colour, cubic = upright(folder / "colour.png"), transforms.InterpolationMode.BICUBIC
    return {
        "cropped": {path.name: encoded(crop(upright(path))) for path in sorted(folder.iterdir())},
        "bicubic": encoded(transforms.CenterCrop(14)(transforms.Resize(16, cubic)(colour))),
        "stretched": encoded(transforms.Resize((40, 9))(colour)),
        "letterboxed": encoded(transforms.Pad((0, 3, 0, 4), 114)(transforms.Resize((13, 20))(colour))),
    }


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    answers = write_images() | write_classifier()
    (ROOT / "tests" / "testthat" / "fixtures" / "images.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
