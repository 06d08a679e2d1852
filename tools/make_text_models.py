"""Write text_tiny and story_tiny in inst/extdata, and transformers' answers for the tests."""

import json
import re
import string
import warnings
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import BertConfig, BertModel, GPT2Config, GPT2LMHeadModel

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "inst" / "extdata"
WIDTH, LAYERS, HEADS, POSITIONS, MAX_LENGTH = 32, 2, 2, 64, 24
END = "<|endoftext|>"

STORIES = [
    "The river rose at night, and by morning the bridge was an island.",
    "Bread needs a hot oven, a little salt and a patient baker.",
    "A comet came back after seventy years, and nobody had moved the telescope.",
    "The bats left the barn at dusk to hunt moths over the meadow.",
    "Our train was late, so we had tea at the café by the station.",
]
MORE_WORDS = "in flood water rain bake how long should when does leave stars sky see is of for on what flour"
TEXTS = [
    *STORIES,
    "",
    " ",
    "CAFÉ, naïve Straße!",
    "你好 \U0001f600 река",
    "tabs\tand\nlines [SEP] 1.5e3",
    "NA",
    " ".join(STORIES),
]


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value) + "\n")


def export(
    network: torch.nn.Module, inputs: dict[str, torch.Tensor], axes: dict[str, dict[int, str]], folder: Path
) -> None:
    """`axes` has the free axes of each input, and then of each output."""
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            folder / "model.onnx",
            input_names=list(inputs),
            output_names=list(axes)[len(inputs) :],
            dynamic_axes=axes,
            opset_version=18,
            dynamo=False,
        )


def word_pieces() -> Tokenizer:
    letters = string.ascii_lowercase + string.digits
    words = sorted(set(re.findall("[a-z]{2,}", " ".join([*STORIES, MORE_WORDS]).lower().replace("é", "e"))))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *".,!?", *letters, *(f"##{x}" for x in letters), *words]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.add_special_tokens(tokens[:4])
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


class Encoder(torch.nn.Module):
    def __init__(self, bert: BertModel) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        states = self.bert.embeddings(input_ids=ids, token_type_ids=types)
        return self.bert.encoder(states, attention_mask=(mask[:, None, None] - 1) * 1e9)[0]


def seeded_bert(tokenizer: Tokenizer) -> BertModel:
    config = BertConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=2 * WIDTH,
        num_hidden_layers=1,
        num_attention_heads=HEADS,
        intermediate_size=WIDTH,
        max_position_embeddings=POSITIONS,
        initializer_range=0.05,
        attn_implementation="eager",
    )
    bert = BertModel(config, add_pooling_layer=False).eval()
    # Words outweigh places, so that texts with the same words end up near each other.
    torch.nn.init.normal_(bert.embeddings.word_embeddings.weight)
    return bert


def write_encoder() -> dict[str, Any]:
    folder, tokenizer = EXAMPLES / "text_tiny", word_pieces()
    bert = seeded_bert(tokenizer)
    ids = torch.ones(2, 5, dtype=torch.int64)
    inputs = {"input_ids": ids, "attention_mask": ids.clone(), "token_type_ids": 0 * ids}
    export(Encoder(bert), inputs, {name: {0: "batch", 1: "tokens"} for name in [*inputs, "last_hidden_state"]}, folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "config.json", {"max_position_embeddings": POSITIONS, "pad_token_id": 0})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": MAX_LENGTH})

    whole = [encoding.ids for encoding in tokenizer.encode_batch(TEXTS)]
    tokenizer.enable_truncation(MAX_LENGTH)
    with torch.no_grad():
        states = [bert(torch.tensor([tokenizer.encode(text).ids]))[0][0].double() for text in TEXTS]
    pooled = {
        "mean": [text.mean(0) for text in states],
        "max": [text.amax(0) for text in states],
        "cls": [text[0] for text in states],
        "last": [text[-1] for text in states],
    }
    vectors = {name: torch.stack(rows).round(decimals=5).tolist() for name, rows in pooled.items()}
    return {"texts": TEXTS, "ids": whole, "decoded": tokenizer.decode_batch(whole)} | vectors


class DecoderStep(torch.nn.Module):
    """GPT-2 with its cache as plain tensors: a key and a value for each layer."""

    def __init__(self, gpt: GPT2LMHeadModel) -> None:
        super().__init__()
        self.gpt = gpt

    def forward(self, ids: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        body, present = self.gpt.transformer, []
        x = body.wte(ids) + body.wpe(positions)
        is_later = torch.arange(past[0].shape[2] + ids.shape[1]) > positions[:, None, :, None]
        for layer, block in enumerate(body.h):
            parts = block.attn.c_attn(block.ln_1(x)).reshape(1, -1, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
            keys, values = (torch.cat([past[2 * layer + part], parts[1 + part]], 2) for part in (0, 1))
            scores = (parts[0] @ keys.transpose(2, 3) / (WIDTH // HEADS) ** 0.5).masked_fill(is_later, -1e9)
            x = x + block.attn.c_proj((scores.softmax(3) @ values).transpose(1, 2).reshape(1, -1, WIDTH))
            x = x + block.mlp(block.ln_2(x))
            present += [keys, values]
        return self.gpt.lm_head(body.ln_f(x)), *present


def write_decoder() -> dict[str, Any]:
    folder, tokenizer = EXAMPLES / "story_tiny", Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=450, special_tokens=[END], initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(STORIES, trainer)
    sizes = {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": HEADS, "n_positions": POSITIONS, "n_inner": WIDTH}
    gpt = GPT2LMHeadModel(GPT2Config(vocab_size=tokenizer.get_vocab_size(), bos_token_id=0, eos_token_id=0, **sizes))
    stories = [torch.tensor(tokenizer.encode(story + END).ids) for story in STORIES]
    batch = torch.nn.utils.rnn.pad_sequence(stories, batch_first=True)
    optimizer = torch.optim.Adam(gpt.eval().parameters(), 1e-2)
    for _ in range(150):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(gpt(batch).logits[:, :-1].transpose(1, 2), batch[:, 1:]).backward()
        optimizer.step()

    parts = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
    inputs = {"input_ids": batch[:1, :2], "position_ids": torch.tensor([[3, 4]])}
    axes = {name: {1: "new"} for name in inputs} | {f"past_key_values.{part}": {2: "past"} for part in parts}
    inputs |= {f"past_key_values.{part}": torch.zeros(1, HEADS, 3, WIDTH // HEADS) for part in parts}
    axes |= {"logits": {1: "new"}} | {f"present.{part}": {2: "all"} for part in parts}
    export(DecoderStep(gpt), inputs, axes, folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "config.json", {"n_positions": POSITIONS, "bos_token_id": 0, "eos_token_id": 0})

    prompts = ["The river", "The bats", "Our train"]
    ids = [torch.tensor([tokenizer.encode(prompt).ids]) for prompt in prompts]
    told = [gpt.generate(start, max_new_tokens=40, do_sample=False, pad_token_id=0)[0].tolist() for start in ids]
    return {"prompts": prompts, "stories": tokenizer.decode_batch(told)}


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    write_json(ROOT / "tests" / "testthat" / "fixtures" / "text.json", write_encoder() | write_decoder())


if __name__ == "__main__":
    main()
