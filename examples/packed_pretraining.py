"""Pre-training on documents that are tokenized once, and packed into full rows.

    python packed_pretraining.py 'texts/*.jsonl' tokens/ --model distilbert/distilgpt2

Each line is {"text": "..."}. The model has the named one's architecture and tokenizer, and new weights.
"""

import argparse
from pathlib import Path

import numpy as np
import tarfeed
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("texts")
parser.add_argument("tokens", type=Path, help="a folder for the tokens, which are made if it is missing")
parser.add_argument("--model", required=True, help="a folder, or a name on the hub")
parser.add_argument("--length", type=int, default=1024)
parser.add_argument("--learning-rate", type=float, default=6e-4)
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()

if not args.tokens.exists():
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    with tarfeed.ShardWriter(args.tokens / "%06d.tar") as writer:
        for number, line in enumerate(tarfeed.open(args.texts).decode()):
            ids = [*tokenizer.encode(line["json"]["text"]), tokenizer.eos_token_id]
            writer.write({"__key__": f"{number:012}", "npy": np.array(ids, np.int32)})

rows = (
    tarfeed.open(args.tokens)
    .rename({"input_ids": "npy"})
    .pack_sequences({"input_ids": 0}, args.length, split=True)
)
loader = tarfeed.Loader(rows, batch_size=8, shuffle=True, steps=args.steps, device="auto", format="torch")

torch.manual_seed(0)
model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(args.model))
model.to("cuda" if torch.cuda.is_available() else "cpu").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate)

for step, batch in enumerate(loader):
    ids, positions = batch["input_ids"], batch["position_ids"]
    # Position 0 is padding or a document's first token, and neither is to be predicted.
    labels = ids.masked_fill(positions == 0, -100)
    # Without an attention mask and a cache, the model keeps documents apart by their positions.
    loss = model(input_ids=ids, position_ids=positions, labels=labels, use_cache=False).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f} on {(labels != -100).sum()} of {ids.numel()} tokens")
