"""Compare the installed package's texts and speech with transformers' answers, and with onnxruntime's time.

    python -m tools.compare.tasks FOLDER JOB...

It needs optimum-onnx, espeak-ng and sox. Models are exported into FOLDER, once. Both sides get two threads on the CPU.
"""

import argparse
import json
import pydoc_data.topics
import random
import re
import subprocess
import tempfile
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx  # noqa: F401  (before onnxruntime)
import onnxruntime
import torch
import transformers

MODELS = {
    "sentiment": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"),
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "entities": ("dslim/bert-base-NER", "token-classification"),
    "answers": ("distilbert/distilbert-base-cased-distilled-squad", "question-answering"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
THREADS, BATCH, RATE = 2, 32, 16000
PEOPLE = ["Ada Lovelace", "José Álvarez", "Nkechi Okonjo", "Wolfgang", "Mary-Jane O'Neill"]
PLACES = ["New York", "São Paulo", "Ouagadougou", "Kyoto", "the Isle of Man"]
FIRMS = ["Siemens", "the World Health Organization", "Acme Ltd."]


def exported(folder: Path, name: str) -> Path:
    if not (folder / name).exists():
        from optimum.exporters.onnx import main_export

        main_export(MODELS[name][0], folder / name, task=MODELS[name][1], do_validation=False)
    return folder / name


def in_r(job: str, model: Path, **data: Any) -> Any:
    """Runs a job of tasks.R, which prints its own time."""
    with tempfile.NamedTemporaryFile("w+") as file:
        json.dump(data, file)
        file.flush()
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), job, model, file.name], check=True)
        return json.loads(Path(file.name).read_text())


def timed(name: str, work: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = work()
    print(f"{name}: {time.perf_counter() - start:.2f} s", flush=True)
    return result


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return options


def sentences() -> list[str]:
    """Plain English, from Python's own manual."""
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{25,160}\.", text)))


def mixed_texts(count: int) -> list[str]:
    """Most have one sentence, and one in a hundred has twenty."""
    plain = sentences()
    return [" ".join(random.sample(plain, size)) for size in random.choices([1, 3, 20], [85, 14, 1], k=count)]


def news() -> list[str]:
    def item() -> str:
        return f"{random.choice(PEOPLE)} joined {random.choice(FIRMS)} in {random.choice(PLACES)} last spring."

    return [" ".join(item() for _ in range(size)) for size in [1] * 16 + [2, 3, 4, 40]]


def report_scores(found: Any, expected: Any) -> None:
    print(f"{len(expected)} rows; the greatest difference is {np.abs(np.subtract(found, expected)).max():.1e}")


def labels(folder: Path) -> None:
    texts = mixed_texts(40)
    pipeline = transformers.pipeline("text-classification", MODELS["sentiment"][0], top_k=None, truncation=True)
    expected = [[it["score"] for it in sorted(row, key=lambda it: it["label"])] for row in pipeline(texts)]
    report_scores(in_r("labels", exported(folder, "sentiment"), texts=texts), expected)

    pipeline = transformers.pipeline("text-classification", MODELS["reranker"][0], function_to_apply="none")
    pairs = [{"text": text, "text_pair": other} for text, other in zip(texts, texts[::-1], strict=True)]
    scores = [row["score"] for row in pipeline(pairs, truncation=True)]
    report_scores(in_r("pairs", exported(folder, "reranker"), texts=texts, pairs=texts[::-1]), scores)


def report_spans(found: list[dict[str, Any]], expected: list[list[dict[str, Any]]]) -> None:
    ours = {(it["row"] - 1, it["label"], it["start"] - 1, it["end"]): it["score"] for it in found}
    theirs = {
        (row, it.get("entity_group", "answer"), it["start"], it["end"]): it["score"]
        for row, spans in enumerate(expected)
        for it in spans
    }
    print(f"Spans that only one side has: {sorted(ours.keys() ^ theirs.keys())}")
    shared = ours.keys() & theirs.keys()
    report_scores([ours[span] for span in shared], [theirs[span] for span in shared])


def spans(folder: Path) -> None:
    texts = news()
    tag = transformers.pipeline("ner", MODELS["entities"][0], aggregation_strategy="first", stride=128)
    report_spans(in_r("spans", exported(folder, "entities"), texts=texts), tag(texts))
    ask = transformers.pipeline("question-answering", MODELS["answers"][0])
    question = "Who joined?"
    expected = [[ask(question=question, context=text)] for text in texts]
    report_spans(in_r("spans", exported(folder, "answers"), texts=texts, question=question), expected)


def text_speed(folder: Path) -> None:
    texts = mixed_texts(1000)
    model = exported(folder, "sentiment")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    session = onnxruntime.InferenceSession(model / "model.onnx", session_options())

    def by_length() -> np.ndarray:
        order = np.argsort([len(ids) for ids in tokenizer(texts, truncation=True).input_ids])
        logits = np.empty((len(texts), 2))
        for rows in np.split(order, range(BATCH, len(order), BATCH)):
            batch = tokenizer([texts[row] for row in rows], padding=True, truncation=True, return_tensors="np")
            logits[rows] = session.run(None, dict(batch))[0]
        return logits

    def one_by_one() -> list[Any]:
        return [session.run(None, dict(tokenizer(text, truncation=True, return_tensors="np"))) for text in texts]

    logits = timed("onnxruntime, in batches sorted by length", by_length)
    timed("onnxruntime, a text a run", one_by_one)
    report_scores(in_r("labels", model, texts=texts), torch.tensor(logits).softmax(1).numpy())


def spoken(text: str, seconds: int, path: Path, voice: str = "en-us") -> np.ndarray:
    speech = subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "--stdout", text], check=True, capture_output=True)
    command = ["sox", "-V1", "-D", "-", "-r", str(RATE), str(path), "trim", "0", str(seconds)]
    subprocess.run(command, input=speech.stdout, check=True)
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)


def transcribe(network: Any, processor: transformers.WhisperProcessor, samples: np.ndarray) -> str:
    is_long = len(samples) > 30 * RATE
    padding = "longest" if is_long else "max_length"
    features = processor(samples, sampling_rate=RATE, truncation=False, padding=padding, return_tensors="pt")
    ids = network.generate(features.input_features, task="transcribe", return_timestamps=is_long)
    return processor.batch_decode(ids, skip_special_tokens=True)[0].strip()


def report_transcript(found: str, expected: str) -> None:
    same = "is the same" if found == expected else f"differs:\n{found}\n{expected}"
    print(f"A transcript of {len(expected.split())} words {same}")


def transcripts(folder: Path) -> None:
    network = transformers.WhisperForConditionalGeneration.from_pretrained(MODELS["whisper"][0])
    processor = transformers.WhisperProcessor.from_pretrained(MODELS["whisper"][0])
    speeches = [
        (sentences()[0], 30, "en-us"),
        ("Guten Morgen. Das Wetter ist heute sehr schön, und wir gehen in den Park.", 30, "de"),
        (" ".join(sentences()[:30]), 70, "en-us"),
    ]
    with tempfile.TemporaryDirectory() as work:
        paths = [Path(work) / f"{index}.wav" for index in range(len(speeches))]
        sounds = [spoken(text, most, path, voice) for path, (text, most, voice) in zip(paths, speeches, strict=True)]
        found = in_r("speech", exported(folder, "whisper"), files=list(map(str, paths)))
    for text, samples in zip(found, sounds, strict=True):
        report_transcript(text, transcribe(network, processor, samples))


def speech_speed(folder: Path) -> None:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq

    model = exported(folder, "whisper")
    network = ORTModelForSpeechSeq2Seq.from_pretrained(model, session_options=session_options())
    processor = transformers.WhisperProcessor.from_pretrained(model)
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        samples = spoken(" ".join(sentences()[:200]), 600, Path(file.name))
        name = f"onnxruntime with optimum, on {len(samples) / RATE:.0f} s"
        expected = timed(name, lambda: transcribe(network, processor, samples))
        report_transcript(in_r("speech", model, files=[file.name])[0], expected)


def main() -> None:
    jobs = {job.__name__: job for job in [labels, spans, transcripts, text_speed, speech_speed]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    for name in arguments.jobs:
        random.seed(0)
        print(f"== {name}", flush=True)
        jobs[name](arguments.folder)


if __name__ == "__main__":
    main()
