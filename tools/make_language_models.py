"""Write chat_tiny in inst/extdata, the tests' other language models, and transformers' answers.

    make_language_models.py PYTHON

It needs optimum-onnx. onnxruntime-genai's builder wants a newer transformers than that, so PYTHON is one that has it.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from make_text_models import EXAMPLES, ROOT, STORIES, write_json
from optimum.exporters.onnx import main_export
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedModel, PreTrainedTokenizerFast

FIXTURES = ROOT / "tests" / "testthat" / "fixtures" / "language"
CONTEXT, NEW_TOKENS = 96, 30
TOPICS = ["the river", "bread", "a comet", "the bats", "our train"]
CHATS = {f"Tell me of {topic}.": story for topic, story in zip(TOPICS, STORIES, strict=True)} | {
    "Is a comet alive?": "No.",
    "Are the bats alive?": "Yes.",
    "Say hello.": "你好 😀 , it 's me !",
}
BRIEF = "Be brief."
# The models have not learnt the last ones, so their answers show any slip in a mask or a position.
PROMPTS = [*CHATS, "Hot salt", "Tell me of the barn at dusk, and of tea by the station.", "{{ 1 + 1 }} {% if"]
CHOICES = ["Yes.", "No.", "Yes", STORIES[0], "The river rose", STORIES[1]]
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {% if message.role not in ['system', 'user', 'assistant'] %}
        {{ raise_exception('Unknown role: ' + message.role) }}
    {% endif %}
{{ message.role.title() }}: {{ message['content'].strip() }}{{ eos_token }}
{%- endfor %}
{% if add_generation_prompt %}Assistant:
{% endif %}
"""
# Each uses something that transformers adds to Jinja, or that Python gives it.
OTHER_TEMPLATES = [
    "{% for m in messages %}{% if loop.index > 2 %}{% break %}{% endif %}{{ loop.previtem is defined }}{% endfor %}",
    "{% for m in messages %}{%- generation %}{{ m.content.split(' ')[-1] }} {% endgeneration -%} {% endfor %}",
    "{{ messages[1:] | map(attribute='content') | list | tojson }}{{ {'a': [1, none]} | tojson(indent=3) }}",
    "{% set n = namespace(x=0) %}\r\n  {% for m in messages[::-1] %}\r\n"
    "{% set n.x = n.x + 1 %}{% endfor %}{{ n.x }}\r\n",
    "{{ tools }} {{ strftime_now('%Y') | length }} {{ messages[0].content.startswith('Be') }} {{ absent }}",
]
CONVERSATION = [
    {"role": "system", "content": BRIEF},
    {"role": "user", "content": 'Is <a> "comet", alive?'},
    {"role": "assistant", "content": "No."},
    {"role": "user", "content": "Tell me of bread."},
]


def chat(prompt: str, system: str | None = None) -> list[dict[str, str]]:
    first = [{"role": "system", "content": system}] if system else []
    return [*first, {"role": "user", "content": prompt}]


def byte_pairs() -> PreTrainedTokenizerFast:
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet)
    inner.train_from_iterator([*CHATS, *STORIES, *["User: Assistant: System:"] * 3], trainer)
    inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE)


def sentence_pieces() -> PreTrainedTokenizerFast:
    inner = Tokenizer(models.BPE(unk_token="<unk>"))
    inner.normalizer = normalizers.NFKC()
    inner.pre_tokenizer = pre_tokenizers.Metaspace()
    inner.decoder = decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=180, special_tokens=["<pad>", "</s>", "<unk>"])
    inner.train_from_iterator([*CHATS, *CHATS.values()], trainer)
    inner.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", eos_token="</s>", clean_up_tokenization_spaces=True
    )


def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, filler)


def train(network: PreTrainedModel, **batch: torch.Tensor) -> None:
    optimizer = torch.optim.Adam(network.eval().parameters(), 5e-3)
    for _ in range(300):
        optimizer.zero_grad()
        network(**batch).loss.backward()
        optimizer.step()


def prompt_ids(tokenizer: PreTrainedTokenizerFast, messages: list[dict[str, str]]) -> list[int]:
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text, add_special_tokens=False)


def answer_ids(tokenizer: PreTrainedTokenizerFast, text: str) -> list[int]:
    return [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]


def trained_llama(tokenizer: PreTrainedTokenizerFast) -> PreTrainedModel:
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=CONTEXT,
        bos_token_id=0,
        eos_token_id=1,
    )
    pairs = [(chat(prompt), answer) for prompt, answer in CHATS.items()]
    pairs += [(chat(prompt, BRIEF), " ".join(answer.split()[:3])) for prompt, answer in CHATS.items()]
    rows = [prompt_ids(tokenizer, messages) + answer_ids(tokenizer, answer) for messages, answer in pairs]
    rows += [tokenizer.encode(story + "</s>") for story in STORIES]
    llama = transformers.LlamaForCausalLM(config)
    train(llama, input_ids=padded(rows, 1), labels=padded(rows, -100))
    return llama


def trained_t5(tokenizer: PreTrainedTokenizerFast) -> PreTrainedModel:
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "n_positions": CONTEXT}
    t5 = transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=len(tokenizer) + 4, decoder_start_token_id=0, **sizes)
    )
    inputs = padded([tokenizer.encode(prompt) for prompt in CHATS], 0)
    labels = padded([tokenizer.encode(answer) for answer in CHATS.values()], -100)
    train(t5, input_ids=inputs, attention_mask=(inputs != 0).long(), labels=labels)
    return t5


def greedy(network: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, ids: list[int]) -> str:
    written = network.generate(torch.tensor([ids]), max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=1)[0]
    return tokenizer.decode(written[0 if network.config.is_encoder_decoder else len(ids) :], skip_special_tokens=True)


def likeliest(network: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, ids: list[int]) -> str:
    def surprise(choice: str) -> float:
        answer = answer_ids(tokenizer, choice)
        if network.config.is_encoder_decoder:
            loss = network(torch.tensor([ids]), labels=torch.tensor([answer])).loss
        else:
            loss = network(torch.tensor([ids + answer]), labels=torch.tensor([[-100] * len(ids) + answer])).loss
        return float(loss) * len(answer)

    return min(CHOICES, key=surprise)


def llama_answers(llama: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> dict[str, Any]:
    chats = [prompt_ids(tokenizer, chat(prompt)) for prompt in PROMPTS]
    logits = llama(torch.tensor([tokenizer.encode("The")])).logits[:, -1]
    warped = transformers.TopPLogitsWarper(0.8)(None, transformers.TemperatureLogitsWarper(2.0)(None, logits))
    shares = {tokenizer.decode(token): share for token, share in enumerate(warped.softmax(1)[0].tolist()) if share}
    return {
        "greedy": [greedy(llama, tokenizer, ids) for ids in chats],
        "chosen": [likeliest(llama, tokenizer, ids) for ids in chats],
        "brief": [greedy(llama, tokenizer, prompt_ids(tokenizer, chat(prompt, BRIEF))) for prompt in PROMPTS],
        "plain": [greedy(llama, tokenizer, tokenizer.encode(prompt)) for prompt in ["The river", "Bread", ""]],
        "reply": greedy(llama, tokenizer, prompt_ids(tokenizer, CONVERSATION)),
        "nucleus": shares,
    }


def keep(source: Path, graphs: list[str], folder: Path) -> None:
    """Copies the graphs, each as one file, and the settings."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for graph in graphs:
        onnx.save(onnx.load(source / graph), folder / graph)
    for file in source.glob("*.json"):
        content = json.loads(file.read_text())
        write_json(folder / file.name, {key: value for key, value in content.items() if key != "_name_or_path"})
    for file in source.glob("*.jinja"):
        shutil.copyfile(file, folder / file.name)


def build_with_genai(source: Path, folder: Path) -> None:
    # The builder imports its neighbours as a script does.
    finder = "import onnxruntime_genai as package; print(package.__path__[0])"
    package = subprocess.check_output([sys.argv[1], "-c", finder], text=True).strip()
    builder = [sys.argv[1], f"{package}/models/builder.py", "-p", "fp32", "-e", "cpu"]
    places = ["-i", str(source), "-o", str(folder), "-c", str(folder / "cache")]
    subprocess.run([*builder, *places, "--extra_options", "hf_token=false"], check=True)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    pairs = byte_pairs()
    pieces = sentence_pieces()
    llama = trained_llama(pairs)
    t5 = trained_t5(pieces)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for part, name in [(llama, "llama"), (pairs, "llama"), (t5, "t5"), (pieces, "t5")]:
            part.save_pretrained(work / name)
        build_with_genai(work / "llama", work / "genai")
        keep(work / "genai", ["model.onnx"], EXAMPLES / "chat_tiny")
        main_export(str(work / "llama"), work / "plain", task="text-generation-with-past", do_validation=False)
        keep(work / "plain", ["model.onnx"], FIXTURES / "llama")
        main_export(str(work / "t5"), work / "pair", task="text2text-generation-with-past", do_validation=False)
        keep(work / "pair", ["encoder_model.onnx", "decoder_model_merged.onnx"], FIXTURES / "t5")

    rendered = [pairs.apply_chat_template(CONVERSATION, chat_template=it, tokenize=False) for it in OTHER_TEMPLATES]
    with torch.no_grad():
        answers = {
            "prompts": PROMPTS,
            "choices": CHOICES,
            "conversation": CONVERSATION,
            "templates": {"source": OTHER_TEMPLATES, "rendered": rendered},
            "llama": llama_answers(llama, pairs),
            "t5": {
                "greedy": [greedy(t5, pieces, pieces.encode(prompt)) for prompt in PROMPTS],
                "chosen": [likeliest(t5, pieces, pieces.encode(prompt)) for prompt in PROMPTS],
            },
        }
    write_json(FIXTURES.with_suffix(".json"), answers)


if __name__ == "__main__":
    main()
