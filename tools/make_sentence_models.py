"""Write the modules that the tests put beside text_tiny, and sentence-transformers' embeddings through them."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from make_text_models import MAX_LENGTH, ROOT, TEXTS, WIDTH, seeded_bert, word_pieces, write_json
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import PreTrainedTokenizerFast

FOLDER = ROOT / "tests" / "testthat" / "fixtures" / "sentence"
KEPT = ["modules.json", "config_sentence_transformers.json", "*_*/config.json", "*_*/model.safetensors"]


def pipeline(work: Path) -> SentenceTransformer:
    """The BERT of text_tiny, which cuts texts on the left, and then a module of each kind."""
    pieces = word_pieces()
    seeded_bert(pieces).save_pretrained(work)
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")}
    PreTrainedTokenizerFast(tokenizer_object=pieces, truncation_side="left", **special).save_pretrained(work)
    norm = modules.LayerNorm(8)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    steps = [
        modules.Transformer(str(work), max_seq_length=MAX_LENGTH),
        modules.Pooling(2 * WIDTH, "mean", include_prompt=False),
        modules.Dense(2 * WIDTH, 12),
        modules.Normalize(),
        modules.Dense(12, 8, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        norm,
    ]
    prompts = {"query": "Of the river: ", "document": "See "}
    return SentenceTransformer(modules=steps, prompts=prompts, default_prompt_name="query", truncate_dim=6)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        model = pipeline(work / "bert")
        model.save(str(work / "saved"), create_model_card=False)
        for file in (file for pattern in KEPT for file in (work / "saved").glob(pattern)):
            copy = FOLDER / file.relative_to(work / "saved")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    (FOLDER / "tokenizer_config.json").write_text(json.dumps({"truncation_side": "left"}) + "\n")
    calls: dict[str, dict[str, Any]] = {"default": {}, "document": {"prompt_name": "document"}, "none": {"prompt": ""}}
    answers = {name: model.encode(TEXTS, **given).astype(float).round(5).tolist() for name, given in calls.items()}
    write_json(FOLDER.with_suffix(".json"), answers)


if __name__ == "__main__":
    main()
