"""Supervised fine-tuning on chats, with a loss on the assistant's words only.

    python fine_tune_chat.py chats.jsonl --tokenizer openai-community/gpt2
    python fine_tune_chat.py --hugging-face FOLDER_OR_NAME --tokenizer tokenizer.json

Each chat is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.
The model is a toy, to be swapped for your own.
"""

import argparse
from pathlib import Path
from typing import Any

import tarfeed
import torch
from tokenizers import Tokenizer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("source")
parser.add_argument("--hugging-face", action="store_true", help="load the source with the datasets library")
parser.add_argument("--tokenizer", required=True, help="a tokenizer.json, or a model's name on the hub")
parser.add_argument("--max-length", type=int, default=512)
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()

load = Tokenizer.from_file if Path(args.tokenizer).is_file() else Tokenizer.from_pretrained
tokenizer = load(args.tokenizer)

if args.hugging_face:
    import datasets

    chats = tarfeed.from_rows(datasets.load_dataset(args.source, split="train"))
else:
    chats = tarfeed.open(args.source).decode(expand_json=True)


def tokenize(chat: dict[str, Any]) -> dict[str, Any]:
    pieces = []
    for message in chat["messages"]:
        pieces += [
            (f"{message['role']}:", False),
            (f" {message['content']}\n", message["role"] == "assistant"),
        ]
    encodings = tokenizer.encode_batch([text for text, _ in pieces], add_special_tokens=False)
    ids = [token for encoding in encodings for token in encoding.ids]
    mask = [
        is_learnt for (_, is_learnt), encoding in zip(pieces, encodings, strict=True) for _ in encoding.ids
    ]
    return {"ids": ids[: args.max_length], "loss_mask": mask[: args.max_length]}


loader = tarfeed.Loader(
    chats.map(tokenize),
    {"ids": tarfeed.Array("ids", pad=0), "loss_mask": tarfeed.Array("loss_mask", pad=False)},
    batch_size=8,
    shuffle=True,
    steps=args.steps,
    device="auto",
    format="torch",
)
print(loader.graph())

torch.manual_seed(0)
vocabulary, device = tokenizer.get_vocab_size(), "cuda" if torch.cuda.is_available() else "cpu"
body, head = torch.nn.Embedding(vocabulary, 16).to(device), torch.nn.Linear(16, vocabulary).to(device)
optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()], lr=0.05)

for step, batch in enumerate(loader):
    ids, is_learnt = batch["ids"], batch["loss_mask"][:, 1:]
    if step == 0:
        print("the first chat teaches", repr(tokenizer.decode(ids[0, 1:][is_learnt[0]].tolist())))
    logits, targets = head(body(ids[:, :-1])[is_learnt]), ids[:, 1:][is_learnt]
    loss = torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / max(len(targets), 1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f} on {len(targets)} of {ids.numel()} tokens")
