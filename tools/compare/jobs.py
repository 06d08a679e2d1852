"""Compare the installed package's everyday jobs with Python's, for answers and for time.

It downloads all-MiniLM-L6-v2 and resnet18 from the Hugging Face Hub. Both sides get two threads on the CPU.
"""

import argparse
import json
import pydoc_data.topics
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import timm
import torch
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from skl2onnx import to_onnx
from sklearn.datasets import load_sample_images, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tokenizers import Tokenizer
from torchvision import transforms
from transformers import AutoModel, AutoTokenizer

from tools.export_models import write_model

ENCODER, EXPORTED = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
MAX_LENGTH, BATCH, THREADS = 256, 32, 2
ODD_TEXTS = [
    "",
    " ",
    "Ça coûte 3,50 €",
    "Straße İstanbul",
    "你好，世界",
    "Привет, мир",
    "مرحبا",
    "🙂 ok",
    "a\tb\nc",
    "NA",
]


def in_r(job: str, folder: Path) -> np.ndarray:
    """Runs a job of jobs.R, which prints its own time and memory."""
    subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), job, folder], check=True)
    return np.fromfile(folder / "answer")


def timed(work: Callable[[], Any]) -> Any:
    start, used = time.perf_counter(), time.process_time()
    result = work()
    print(f"Python: {time.perf_counter() - start:.2f} s, {time.process_time() - used:.2f} s of CPU", flush=True)
    return result


def session_for(path: Path | str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options)


def write_texts(count: int, folder: Path) -> list[str]:
    """Sentences of Python's manual. One text in ten has another script or is empty, and one in fifty is too long."""
    random = np.random.default_rng(0)
    sentences = re.split(r"(?<=\.) ", " ".join(" ".join(pydoc_data.topics.topics.values()).split()))
    texts = [sentences[index] for index in random.integers(len(sentences), size=count)]
    for place in range(0, count, 10):
        texts[place] = random.choice(ODD_TEXTS) + texts[place] * random.integers(2)
    texts[1::50] = [" ".join(texts[place : place + 30]) for place in range(1, count, 50)]
    (folder / "texts.json").write_text(json.dumps(texts))
    return texts


def compare_cosines(ours: np.ndarray, theirs: np.ndarray) -> None:
    cosines = (ours.reshape(theirs.shape) * theirs).sum(1) / np.linalg.norm(theirs, axis=1)
    print(f"least cosine over {len(cosines)} texts: {cosines.min():.8f}")


@torch.inference_mode()
def embeddings(folder: Path) -> None:
    texts = write_texts(1000, folder)
    tokenizer, network = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    inputs = [tokenizer(text, truncation=True, max_length=MAX_LENGTH, return_tensors="pt") for text in texts]
    compare_cosines(in_r("embed", folder), np.stack([network(**one)[0][0].mean(0).numpy() for one in inputs]))


def embed_speed(folder: Path) -> None:
    texts = write_texts(2000, folder)
    session = session_for(hf_hub_download(EXPORTED, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(EXPORTED, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_LENGTH)

    def embed() -> np.ndarray:
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order, pooled = np.argsort([-len(row) for row in ids], kind="stable"), np.empty((len(ids), 384))
        for rows in np.split(order, range(BATCH, len(order), BATCH)):
            padded = np.array([ids[row] + [0] * (len(ids[rows[0]]) - len(ids[row])) for row in rows])
            mask = (padded > 0).astype(np.int64)
            states = session.run(None, {"input_ids": padded, "attention_mask": mask, "token_type_ids": 0 * mask})[0]
            pooled[rows] = (mask[:, None].astype(np.float32) @ states)[:, 0]
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    compare_cosines(in_r("embed", folder), timed(embed))


def predict_speed(folder: Path) -> None:
    """A scaler and 200 trees, on a million rows. Python runs them in one call, with no data frame."""
    x, y = load_wine(return_X_y=True)
    fitted = make_pipeline(StandardScaler(), RandomForestClassifier(200, random_state=0)).fit(x, y)
    model = to_onnx(fitted, x[:1].astype(np.float32), options={"zipmap": False}, target_opset=18)
    onnx.save(model, folder / "model.onnx")
    random = np.random.default_rng(0)
    rows = x[random.integers(len(x), size=10**6)] + random.normal(0, x.std(0) / 2, (10**6, x.shape[1]))
    rows.T.tofile(folder / "columns")
    session, ours = session_for(folder / "model.onnx"), in_r("predict", folder).reshape(-1, 3)
    theirs = timed(lambda: session.run(None, {"X": rows.astype(np.float32)})[1])
    errors = np.abs(ours - theirs).max(1)
    print(f"rows that differ by more than 1e-5: {(errors > 1e-5).sum()}; greatest difference: {errors.max():.1e}")


@torch.inference_mode()
def images(folder: Path) -> None:
    """Sixty parts of three photographs, in four formats."""
    photos = [*map(Image.fromarray, load_sample_images().images), Image.open(get_sample_data("grace_hopper.jpg"))]
    random, paths = np.random.default_rng(0), []
    for index in range(60):
        photo = photos[index % 3]
        box = random.uniform([0, 0, 0.6, 0.6], [0.4, 0.4, 1, 1]) * np.tile(photo.size, 2)
        paths.append(folder / f"{index:02}.{['jpg', 'png', 'webp', 'tif'][index % 4]}")
        photo.crop(tuple(box.astype(int))).save(paths[-1])
    prepare = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()])
    pixels = torch.stack([prepare(Image.open(path)) for path in paths])
    errors = 255 * np.abs(in_r("images", folder).reshape(pixels.shape) - pixels.numpy()).mean((1, 2, 3))
    print(f"mean difference: {errors.mean():.2f}/255; in the worst image: {errors.max():.2f}/255")

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    write_model(network, pixels[:1], folder / "model.onnx")
    classes = network(transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)(pixels))
    print(f"same top class: {(in_r('classify', folder) == classes.argmax(1).numpy()).sum()} of {len(paths)}")


def main() -> None:
    jobs = {job.__name__: job for job in (embeddings, images, embed_speed, predict_speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    torch.set_num_threads(THREADS)
    for name in parser.parse_args().jobs:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            jobs[name](Path(folder))


if __name__ == "__main__":
    main()
