"""Write the bundled models for pairs, spans, speech and rasters, and transformers' answers for the tests.

It needs optimum-onnx, whose transformers still has the pipeline for questions, and the program sox.
"""

import random
import shutil
import subprocess
import tempfile
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from make_language_models import keep
from make_text_models import EXAMPLES, ROOT, STORIES, export, word_pieces, write_json
from optimum.exporters.onnx import main_export
from tokenizers import Tokenizer, decoders, models
from transformers import BertTokenizerFast, PreTrainedModel

FIXTURES = ROOT / "tests" / "testthat" / "fixtures" / "jobs"
POSITIONS = 48
Batch = dict[str, torch.Tensor]

PEOPLE = ["Ada", "Bo Li", "Omar", "Zoë"]
PLACES = ["Quito", "New York", "Fiji"]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
FRAMES = ["{0} had tea at {1}.", "In {1}, {0} left the barn.", "The train of {0} was late in {1}."]
QUESTIONS = ["Who?", "Where?"]
VISITS = [frame.format(PEOPLE[index], PLACES[index]) for index, frame in enumerate(FRAMES)]
TEXTS = [*VISITS, "😀 Café!  Zoë had tea at New York.", STORIES[1], " ".join([*VISITS, STORIES[0], *VISITS[::-1]])]

RATE, NOTE_SAMPLES, WINDOW_NOTES = 16000, 8000, 4
PITCHES = [262, 523, 1047]
NOTE_NAMES = {"en": ["low", "middle", "high"], "de": ["tief", "mittel", "hoch"]}
CONTROLS = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
VOCABULARY = [f"Ġ{name}" for names in NOTE_NAMES.values() for name in names] + CONTROLS
END, START, ENGLISH, GERMAN, TRANSCRIBE, NO_TIMES = map(VOCABULARY.index, CONTROLS)
FIRST_TIME, TIMES_A_NOTE = NO_TIMES + 1, 25


def train(network: PreTrainedModel, batch: Callable[[], Batch], steps: int) -> None:
    optimizer = torch.optim.Adam(network.eval().parameters(), 4e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    for _ in range(steps):
        optimizer.zero_grad()
        network(**batch()).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()


def bert_config(tokenizer: BertTokenizerFast, labels: list[str]) -> transformers.BertConfig:
    return transformers.BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=POSITIONS,
        initializer_range=0.3,
        id2label=dict(enumerate(labels)),
        attn_implementation="eager",
    )


def visit() -> tuple[str, list[range]]:
    """A sentence, and the characters of its person and of its place."""
    names = [random.choice(PEOPLE), random.choice(PLACES)]
    text = random.choice(["", "", STORIES[0][:23] + " "]) + random.choice(FRAMES).format(*names)
    return text, [range(text.index(name), text.index(name) + len(name)) for name in names]


def tagged_batch(tokenizer: BertTokenizerFast) -> Batch:
    visits = [visit() for _ in range(16)]
    batch = tokenizer([text for text, _ in visits], padding=True, return_tensors="pt")
    labels = torch.zeros_like(batch["input_ids"])
    for row, (_, spans) in enumerate(visits):
        for kind, span in enumerate(spans):
            first = batch.char_to_token(row, span[0])
            labels[row, first : batch.char_to_token(row, span[-1]) + 1] = 2 + 2 * kind
            labels[row, first] = 1 + 2 * kind
    return {**batch, "labels": labels}


def asked_batch(tokenizer: BertTokenizerFast) -> Batch:
    visits = [visit() for _ in range(16)]
    batch = tokenizer(QUESTIONS * 8, [text for text, _ in visits], padding=True, return_tensors="pt")

    def places(end: int) -> torch.Tensor:
        return torch.tensor([batch.char_to_token(row, it[1][row % 2][end], 1) for row, it in enumerate(visits)])

    return {**batch, "start_positions": places(0), "end_positions": places(-1)}


def write_bert(network: PreTrainedModel, tokenizer: BertTokenizerFast, outputs: list[str], folder: Path) -> None:
    sample = tokenizer(QUESTIONS, VISITS[:2], padding=True, return_tensors="pt")
    inputs = {name: sample[name] for name in ["input_ids", "attention_mask", "token_type_ids"]}
    axes = {name: {0: "batch", 1: "tokens"} for name in [*inputs, *outputs]}
    if isinstance(network, transformers.BertForSequenceClassification):
        axes["logits"] = {0: "batch"}
    export(network, inputs, axes, folder)
    word_pieces().save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "config.json", {"max_position_embeddings": POSITIONS, "id2label": network.config.id2label})


def span_rows(found: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    return [
        {"row": row, "label": span.get("entity_group", "answer"), "start": span["start"] + 1, "end": span["end"]}
        | {"score": float(span["score"])}
        for row, spans in enumerate(found, 1)
        for span in spans
    ]


def write_text_models() -> dict[str, Any]:
    tokenizer = BertTokenizerFast(tokenizer_object=word_pieces(), model_max_length=POSITIONS)
    judge = transformers.BertForSequenceClassification(bert_config(tokenizer, ["no", "maybe", "yes"])).eval()
    tagger = transformers.BertForTokenClassification(bert_config(tokenizer, TAGS))
    reader = transformers.BertForQuestionAnswering(bert_config(tokenizer, ["start", "end"]))
    train(tagger, lambda: tagged_batch(tokenizer), 250)
    train(reader, lambda: asked_batch(tokenizer), 500)
    write_bert(judge, tokenizer, ["logits"], FIXTURES / "judge")
    write_bert(tagger, tokenizer, ["logits"], EXAMPLES / "names_tiny")
    write_bert(reader, tokenizer, ["start_logits", "end_logits"], EXAMPLES / "answers_tiny")

    def shares(*texts: str) -> list[float]:
        return judge(**tokenizer(*texts, truncation=True, return_tensors="pt")).logits.softmax(1)[0].tolist()

    tag = transformers.pipeline("ner", tagger, tokenizer=tokenizer, aggregation_strategy="first", stride=POSITIONS // 4)
    ask = transformers.pipeline("question-answering", reader, tokenizer=tokenizer)
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    return {
        "texts": TEXTS,
        "single": [shares(text) for text in TEXTS],
        "paired": [shares(*pair) for pair in pairs],
        "tokens": [dict(tokenizer(*pair, truncation=True, return_offsets_mapping=True)) for pair in pairs],
        "entities": span_rows([tag(text) for text in TEXTS]),
        "answers": span_rows([[ask(question=QUESTIONS[row % 2], context=text)] for row, text in enumerate(TEXTS)]),
    }


def tune(notes: list[int], language: str) -> np.ndarray:
    """A German tune has an overtone."""
    time = np.arange(NOTE_SAMPLES) / RATE
    overtone = 0.2 * np.sin(2 * np.pi * 3000 * time) * (language == "de")
    fade = np.sin(np.pi * time / time[-1])
    return np.concatenate([(0.4 * np.sin(2 * np.pi * PITCHES[note] * time) + overtone) * fade for note in notes])


def lesson(extractor: transformers.WhisperFeatureExtractor) -> tuple[torch.Tensor, list[int]]:
    """With times, the last note of a full window is left for the next window."""
    language = random.choice(list(NOTE_NAMES))
    notes = random.choices(range(len(PITCHES)), k=random.choice([1, 2, 3, 4, 4]))
    # Some are played in the other way, so that the words must follow the token of the language.
    played = language if random.random() < 0.6 else random.choice(list(NOTE_NAMES))
    samples = tune(notes, played) * random.uniform(0.6, 1.4)
    samples += np.random.normal(0, 10 ** random.uniform(-6, -2.5), len(samples))
    features = extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features[0]
    words = [VOCABULARY.index(f"Ġ{NOTE_NAMES[language][note]}") for note in notes]
    prompt = [ENGLISH if language == "en" else GERMAN, TRANSCRIBE]
    if random.random() < 0.5:
        return features, [*prompt, NO_TIMES, *words, END]
    features[:, len(samples) // extractor.hop_length :] = 0
    said = words[: WINDOW_NOTES - 1]
    ending = [FIRST_TIME + TIMES_A_NOTE * len(said)] * (2 if len(notes) == WINDOW_NOTES else 1)
    return features, [*prompt, FIRST_TIME, *said, *ending, END]


def trained_whisper(extractor: transformers.WhisperFeatureExtractor) -> PreTrainedModel:
    tokens = {"eos_token_id": END, "pad_token_id": END, "bos_token_id": END, "decoder_start_token_id": START}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=FIRST_TIME + WINDOW_NOTES * TIMES_A_NOTE + 1,
        num_mel_bins=extractor.feature_size,
        d_model=32,
        max_source_positions=WINDOW_NOTES * TIMES_A_NOTE,
        max_target_positions=16,
        init_std=0.1,
        begin_suppress_tokens=None,
        **{f"{part}_{name}": size for part in ["encoder", "decoder"] for name, size in sizes.items()},
        **tokens,
    )
    whisper = transformers.WhisperForConditionalGeneration(config)
    lessons = [lesson(extractor) for _ in range(1000)]

    def batch() -> Batch:
        features, labels = zip(*random.sample(lessons, 16), strict=True)
        rows = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in labels], True, -100)
        return {"input_features": torch.stack(features), "labels": rows}

    train(whisper, batch, 900)
    whisper.generation_config = transformers.GenerationConfig(
        is_multilingual=True,
        lang_to_id={"<|en|>": ENGLISH, "<|de|>": GERMAN},
        task_to_id={"transcribe": TRANSCRIBE},
        no_timestamps_token_id=NO_TIMES,
        begin_suppress_tokens=[END],
        suppress_tokens=[START],
        max_initial_timestamp_index=5,
        max_length=config.max_target_positions,
        **tokens,
    )
    return whisper


def write_recordings(samples: np.ndarray) -> None:
    plain = FIXTURES / "tune.wav"
    with wave.open(str(plain), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    forms = {
        EXAMPLES / "whisper_tiny" / "tune.flac": [],
        FIXTURES / "stereo.mp3": ["-r", "44100", "-c", "2", "-C", "48"],
        FIXTURES / "stereo.ogg": ["-r", "48000", "-c", "2"],
        FIXTURES / "phone.wav": ["-r", "8000"],
    }
    for path, options in forms.items():
        subprocess.run(["sox", "-D", plain, *options, path], check=True)
    plain.unlink()


def write_whisper() -> list[dict[str, Any]]:
    extractor = transformers.WhisperFeatureExtractor(feature_size=40, chunk_length=WINDOW_NOTES * NOTE_SAMPLES // RATE)
    whisper = trained_whisper(extractor)
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(VOCABULARY)}, []))
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.decoder = decoders.ByteLevel()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        whisper.save_pretrained(work / "torch")
        task = "automatic-speech-recognition-with-past"
        shapes = {
            "feature_size": extractor.feature_size,
            "nb_max_frames": extractor.nb_max_frames,
            "sequence_length": 4,
        }
        main_export(str(work / "torch"), work / "onnx", task=task, do_validation=False, **shapes)
        tokenizer.save(str(work / "onnx" / "tokenizer.json"))
        keep(work / "onnx", ["encoder_model.onnx", "decoder_model_merged.onnx"], EXAMPLES / "whisper_tiny")
    write_recordings(tune([0, 2, 1], "en"))

    def heard(notes: list[int], played: str, language: str | None) -> dict[str, Any]:
        is_long = len(notes) > WINDOW_NOTES
        padding = "longest" if is_long else "max_length"
        features = extractor(tune(notes, played), sampling_rate=RATE, truncation=False, padding=padding)
        inputs = torch.tensor(np.array(features.input_features))
        ids = whisper.generate(inputs, language=language, task="transcribe", return_timestamps=is_long)[0].tolist()
        text = tokenizer.decode([token for token in ids if token < END]).strip()
        return {"notes": notes, "played": played, "language": language, "text": text}

    tunes = [[0, 2, 1], [2], [1, 1, 0, 2], [0, 1, 2, 2, 1], [2, 0, 1, 1, 2, 0, 0, 2, 1, 0, 1]]
    return [heard(notes, *how) for how in [("en", None), ("de", None), ("en", "de")] for notes in tunes]


def write_raster_model() -> None:
    """Its scores are the mean of `green - infrared` over 5 x 5 cells, and the negative of that."""
    convolution = torch.nn.Conv2d(2, 2, 5, padding=2, bias=False)
    convolution.weight.data = torch.tensor([[-1.0, 1.0], [1.0, -1.0]])[:, :, None, None].repeat(1, 1, 5, 5) / 25
    free = {0: "batch", 2: "height", 3: "width"}
    folder = EXAMPLES / "water_tiny"
    export(convolution, {"bands": torch.zeros(1, 2, 8, 8)}, {"bands": free, "scores": free}, folder)
    write_json(folder / "config.json", {"id2label": {0: "land", 1: "water"}})


def main() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    write_raster_model()
    write_json(FIXTURES.with_suffix(".json"), write_text_models() | {"tunes": write_whisper()})


if __name__ == "__main__":
    main()
