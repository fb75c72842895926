"""Trains a small classifier with Lightning, which saves and restores the loader's state by itself.

    python lightning_trainer.py SHARDS FOLDER

Run it again to go on from the checkpoint in FOLDER. `tarfeed demo SHARDS` makes shards to try it on.
"""

import argparse
from pathlib import Path
from typing import Any

import lightning
import tarfeed
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        features = [nn.Conv2d(3, 32, 5, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        self.network = nn.Sequential(*features, nn.Linear(32, classes))

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch["image"]), batch["label"])

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        return self.loss(batch)

    def validation_step(self, batch: dict[str, Any]) -> None:
        self.log("loss", self.loss(batch), batch_size=len(batch["label"]), sync_dist=True)

    def on_validation_end(self) -> None:
        if not self.trainer.sanity_checking:
            self.print(f"epoch {self.current_epoch}: loss {self.trainer.callback_metrics['loss']:.3f}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


def loader(shards: str, training: bool) -> tarfeed.Loader:
    """Lightning picks each process's rank and GPU later, so the loader finds them at first use."""
    crop = "random" if training else "center"
    image = tarfeed.Image(size=32, crop=crop, flip=training, dtype="float32", mean=0.5, std=0.25)
    fields = {"image": image, "label": tarfeed.Int("cls")}
    return tarfeed.Loader(shards, fields, batch_size=16, shuffle=training, device="auto", format="torch")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shards")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--validation", help="other shards to validate on")
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--steps", type=int, default=-1, help="stop after this many")
    parser.add_argument("--save-every", type=int, default=100, help="steps")
    args = parser.parse_args()

    torch.manual_seed(0)
    saver = ModelCheckpoint(
        args.folder, "last", every_n_train_steps=args.save_every, enable_version_counter=False
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=args.epochs, max_steps=args.steps, callbacks=[saver], **quiet)
    last = args.folder / "last.ckpt"
    loaders = loader(args.shards, training=True), loader(args.validation or args.shards, training=False)
    trainer.fit(Classifier(args.classes), *loaders, ckpt_path=last if last.exists() else None)
