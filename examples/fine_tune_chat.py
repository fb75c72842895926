"""Supervised fine-tuning on packed chats, with a loss on the assistant's words only.

    python fine_tune_chat.py chats.jsonl --model distilbert/distilgpt2
    python fine_tune_chat.py --hugging-face FOLDER_OR_NAME --model FOLDER

Each chat is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}.
"""

import argparse
from typing import Any

import tarfeed
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("source")
parser.add_argument("--hugging-face", action="store_true", help="load the source with the datasets library")
parser.add_argument("--model", required=True, help="a folder, or a name on the hub")
parser.add_argument("--length", type=int, default=512)
parser.add_argument("--learning-rate", type=float, default=5e-5)
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.model)

if args.hugging_face:
    import datasets

    chats = tarfeed.from_rows(datasets.load_dataset(args.source, split="train"))
else:
    chats = tarfeed.open(args.source).decode(expand_json=True)


def tokenize(chat: dict[str, Any]) -> dict[str, Any]:
    ids, mask = [], []
    for message in chat["messages"]:
        role = tokenizer.encode(f"{message['role']}:", add_special_tokens=False)
        words = tokenizer.encode(f" {message['content']}\n", add_special_tokens=False)
        ids += role + words
        mask += [False] * len(role) + [message["role"] == "assistant"] * len(words)
    return {"input_ids": ids[: args.length], "loss_mask": mask[: args.length]}


# Packing needs every chat's length first, so the cache spares tokenizing them again.
rows = chats.map(tokenize).cache().pack_sequences({"input_ids": 0, "loss_mask": False}, args.length)
loader = tarfeed.Loader(rows, batch_size=4, shuffle=True, steps=args.steps, device="auto", format="torch")
print(loader.graph())

torch.manual_seed(0)
model = AutoModelForCausalLM.from_pretrained(args.model)
model.to("cuda" if torch.cuda.is_available() else "cpu").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate)

for step, batch in enumerate(loader):
    ids, is_learnt = batch["input_ids"], batch["loss_mask"]
    if step == 0:
        first = is_learnt[0] & (batch["segment_ids"][0] == 1)
        print("the first chat teaches", repr(tokenizer.decode(ids[0][first])))
    # Without an attention mask and a cache, the model keeps chats apart by their positions.
    labels = ids.masked_fill(~is_learnt, -100)
    loss = model(input_ids=ids, position_ids=batch["position_ids"], labels=labels, use_cache=False).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f} on {is_learnt.sum()} of {ids.numel()} tokens")
