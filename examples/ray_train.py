"""Trains a small classifier under Ray Train. After a worker dies, all go on from the last checkpoint.

    python ray_train.py SHARDS RESULTS

`tarfeed demo SHARDS` makes shards to try it on. On a cluster, both must be URLs or paths that all nodes share.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import tarfeed
import torch
from ray import train
from ray.train.torch import TorchTrainer, get_device, prepare_model
from torch import nn


def work(config: dict[str, Any]) -> None:
    image = tarfeed.Image(size=32, crop="random", flip=True, dtype="float32", mean=0.5, std=0.25)
    # Ray Train has set up torch.distributed, where the loader finds its rank.
    loader = tarfeed.Loader(
        config["data"],
        {"image": image, "label": tarfeed.Int("cls")},
        batch_size=config["batch_size"],
        shuffle=True,
        device=get_device(),
        threads=config["cpus"],
    )
    torch.manual_seed(0)
    features = [nn.Conv2d(3, 32, 5, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    network = nn.Sequential(*features, nn.Linear(32, config["classes"]))
    model = prepare_model(network)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    parts = {"network": network, "optimizer": optimizer, "loader": loader}
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            for name, state in torch.load(Path(folder, "state.pt"), map_location="cpu").items():
                parts[name].load_state_dict(state)

    for epoch in range(loader.epoch, config["epochs"]):
        losses, samples = [], 0
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
            samples += len(batch["label"])
        # The loader's state is the same on all ranks, so the first saves for all.
        with tempfile.TemporaryDirectory() as folder:
            saved = None
            if train.get_context().get_world_rank() == 0:
                torch.save(
                    {name: part.state_dict() for name, part in parts.items()}, Path(folder, "state.pt")
                )
                saved = train.Checkpoint.from_directory(folder)
            train.report(
                {"epoch": epoch, "loss": torch.stack(losses).mean().item(), "samples": samples}, saved
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shards")
    parser.add_argument("results")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    parser.add_argument("--gpu", action="store_true", help="give each worker one")
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16, help="for each worker")
    args = parser.parse_args()

    result = TorchTrainer(
        work,
        # Opened once here, the data reaches the workers as a list of shards and counts.
        train_loop_config=vars(args) | {"data": tarfeed.open(args.shards)},
        scaling_config=train.ScalingConfig(
            num_workers=args.workers, use_gpu=args.gpu, resources_per_worker={"CPU": args.cpus}
        ),
        run_config=train.RunConfig(
            storage_path=args.results if "://" in args.results else str(Path(args.results).absolute()),
            failure_config=train.FailureConfig(max_failures=3),
        ),
    ).fit()
    print(
        "epoch {epoch}: loss {loss:.3f} over {samples} samples on the first worker".format(**result.metrics)
    )
