"""Lightning starts the second rank itself."""

import os

import lightning
import tarfeed
import torch
from common import (
    BATCH,
    EPOCHS,
    FOLDER,
    SHARDS,
    STEPS,
    collated,
    finish,
    loader,
    numbered,
    refusal,
    results,
    stream,
)
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.steps = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        self.steps.append(batch["n"].tolist())
        return self.layer(batch["n"].float()[:, None]).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)


def fit(data, name, resume=None, **saving):
    model = Model()
    saver = lightning.pytorch.callbacks.ModelCheckpoint(FOLDER / name, "{step}", save_top_k=-1, **saving)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=EPOCHS, callbacks=[saver], **quiet)
    trainer.fit(model, data, ckpt_path=resume and FOLDER / resume)
    return model.steps


def of_torch(data, **settings):
    return DataLoader(data, BATCH, collate_fn=collated, **settings)


# The second rank has only Lightning's variables here, and no process group yet.
if os.environ.get("LOCAL_RANK") == "1":
    results["before fit"] = [len(loader()), next(iter(loader(shuffle=False)))["n"].tolist()]

RESUMABLE = {
    "Loader": lambda: loader(format="torch"),
    "Loader over a stream": lambda: loader(tarfeed.stream, format="torch", steps_per_epoch=STEPS),
    "Loader with no length": lambda: loader(tarfeed.stream, format="torch", uneven=True),
}
for name, make in RESUMABLE.items():
    results[name] = {"whole": fit(make(), name, every_n_train_steps=1)}
    results[name]["from"] = {
        step: fit(make(), "later", f"{name}/step={step}.ckpt") for step in (1, 5, 6, 8, 11)
    }

IN_DATALOADER = {
    "Dataset": lambda: of_torch(tarfeed.open(SHARDS).map(numbered), shuffle=True),
    "stream": lambda: of_torch(stream().split_by_rank(), num_workers=2, persistent_workers=True),
}
for name, make in IN_DATALOADER.items():
    results[name] = {
        "whole": fit(make(), name),
        "from": {STEPS: fit(make(), "later", f"{name}/step={STEPS}.ckpt")},
    }
    fit(make(), f"{name} by steps", every_n_train_steps=8)
    results[f"{name} in mid-epoch"] = refusal(
        lambda make=make, name=name: fit(make(), "later", f"{name} by steps/step=8.ckpt")
    )

results["stream that does not say"] = refusal(lambda: fit(of_torch(stream()), "later"))
results["stream that is unsplit"] = refusal(lambda: fit(of_torch(stream().unsplit()), "later"))
results["uneven ranks"] = refusal(lambda: fit(loader(tarfeed.stream, format="torch"), "later"))
finish()
