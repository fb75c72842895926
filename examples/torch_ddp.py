"""Trains a small classifier with DistributedDataParallel. Run it again to go on from its checkpoint, with
any number of processes and any batch size.

    torchrun --standalone --nproc-per-node 2 torch_ddp.py SHARDS checkpoint.pt

`tarfeed demo SHARDS` makes shards to try it on.
"""

import argparse
import os
from pathlib import Path

import tarfeed
import torch
from torch import distributed, nn

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--validation", help="other shards, to validate on with the first process alone")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch-size", type=int, default=16, help="for each process")
parser.add_argument("--save-every", type=int, default=100, help="steps")
args = parser.parse_args()

device = torch.device("cpu")
if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
is_first = distributed.get_rank() == 0

image = tarfeed.Image(size=32, crop="random", flip=True, dtype="float32", mean=0.5, std=0.25)
loader = tarfeed.Loader(
    args.shards,
    {"image": image, "label": tarfeed.Int("cls")},
    batch_size=args.batch_size,
    shuffle=True,
    device=device,
    on_error="replace",
    progress=True,
)

torch.manual_seed(0)
features = [nn.Conv2d(3, 32, 5, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
network = nn.Sequential(*features, nn.Linear(32, args.classes)).to(device)
optimizer = torch.optim.Adam(network.parameters(), 0.01)
parts = {"network": network, "optimizer": optimizer, "loader": loader}
if args.checkpoint.exists():
    for name, state in torch.load(args.checkpoint, map_location=device).items():
        parts[name].load_state_dict(state)
model = nn.parallel.DistributedDataParallel(network)


def save() -> None:
    """The loader's state is the same on all ranks, so the first saves for all."""
    if is_first:
        unfinished = args.checkpoint.with_suffix(".part")
        torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
        unfinished.replace(args.checkpoint)


@torch.no_grad()
def validate() -> None:
    """With `world_size=1` this rank reads all samples. `model` would wait for the other ranks, and `network` does not."""
    fields = tarfeed.Image(size=32, dtype="float32", mean=0.5, std=0.25), tarfeed.Int("cls")
    batches = tarfeed.Loader(args.validation, fields, batch_size=64, world_size=1, device=device)
    hits = torch.cat([network(images).argmax(1) == labels for images, labels in batches])
    print(f"validation: {hits.sum()} of {len(hits)} are right", flush=True)


for epoch in range(loader.epoch, args.epochs):
    losses = []
    for step, batch in enumerate(loader, 1):
        loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        if step % args.save_every == 0:
            save()
    save()
    if is_first:
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}", flush=True)
        if args.validation:
            validate()

distributed.barrier()
distributed.destroy_process_group()
