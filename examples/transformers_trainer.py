"""Trains a small ResNet with the Hugging Face Trainer. Run it again to go on from the last checkpoint in FOLDER.

    python transformers_trainer.py SHARDS FOLDER

`tarfeed demo SHARDS` makes shards to try it on.
"""

import argparse
from pathlib import Path

import tarfeed
import transformers
from tarfeed.transformers import Trainer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
parser.add_argument("folder", type=Path)
parser.add_argument("--validation", help="other shards to validate on")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--save-every", type=int, default=100, help="steps")
args = parser.parse_args()


def loader(shards: str, training: bool) -> tarfeed.Loader:
    """The outputs are named as the model's arguments."""
    crop = "random" if training else "center"
    image = tarfeed.Image(size=32, crop=crop, flip=training, dtype="float32", mean=0.5, std=0.25)
    fields = {"pixel_values": image, "labels": tarfeed.Int("cls")}
    return tarfeed.Loader(shards, fields, batch_size=16, shuffle=training)


def accuracy(result: transformers.EvalPrediction) -> dict[str, float]:
    return {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()}


transformers.set_seed(0)
config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], num_labels=args.classes)
trainer = Trainer(
    transformers.ResNetForImageClassification(config),
    transformers.TrainingArguments(
        args.folder,
        num_train_epochs=args.epochs,
        learning_rate=0.01,
        eval_strategy="epoch",
        save_steps=args.save_every,
        report_to="none",
    ),
    train_dataset=loader(args.shards, training=True),
    eval_dataset=loader(args.validation or args.shards, training=False),
    compute_metrics=accuracy,
)
trainer.train(resume_from_checkpoint=any(args.folder.glob("checkpoint-*")))
for entry in trainer.state.log_history:
    if "eval_loss" in entry and trainer.is_world_process_zero():
        print(
            f"epoch {entry['epoch']:.0f}: loss {entry['eval_loss']:.3f}, accuracy {entry['eval_accuracy']:.2f}"
        )
