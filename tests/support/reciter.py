"""`python reciter.py FOLDER PROMPTS_JSON` makes a small target that answers each prompt with a passage of the licence.

It needs no hub. Random weights would not do: their answers change with every rounding, and so with the kernel.
"""

import json
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

TEXT = " ".join((Path(__file__).resolve().parents[2] / "LICENSE").read_text().split())
SPECIAL = ["<end>", "<user>", "<assistant>", "<mask>"]
TEMPLATE = "{% for turn in messages %}<{{ turn.role }}>{{ turn.content }}{% endfor %}<assistant>"
ANSWER_TOKENS = 128
CONFIG = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 12,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "eos_token_id": 0,
}


def make_tokenizer():
    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator([TEXT], vocab_size=1024, min_frequency=1, special_tokens=SPECIAL, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words._tokenizer, eos_token=SPECIAL[0])
    tokenizer.pad_token, tokenizer.chat_template = SPECIAL[0], TEMPLATE
    return tokenizer


def main(folder, prompts):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    tokenizer, device = make_tokenizer(), "cuda" if torch.cuda.is_available() else "cpu"
    passages = torch.tensor(tokenizer.encode(TEXT)).split(ANSWER_TOKENS)
    asked = [tokenizer.apply_chat_template([{"role": "user", "content": each}])["input_ids"] for each in prompts]
    rows = [torch.cat([torch.tensor(each), passage]) for each, passage in zip(asked, passages, strict=False)]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100).to(device)

    model = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(vocab_size=len(tokenizer), **CONFIG)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(150):
        model(input_ids=labels.clamp(min=0), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    model.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # The drafter's trainer reads it there.
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "rope_theta": config["rope_parameters"]["rope_theta"]}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
