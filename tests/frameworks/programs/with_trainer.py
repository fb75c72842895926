"""Run by torchrun."""

import tarfeed
import torch
import transformers
from common import BATCH, EPOCHS, FOLDER, SHARDS, STEPS, finish, loader, numbered, refusal, results, stream
from tarfeed.transformers import Trainer


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.zeros(())), []

    def forward(self, n, labels=None):
        if self.training:
            self.steps.append(n.tolist())
        return {"loss": self.weight * 0 + n.float().mean(), "logits": n}


def new_trainer(data, name="later", kind=Trainer, eval_dataset=None, **settings):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
    defaults = {
        "max_steps": EPOCHS * STEPS,
        "save_steps": 1 if name != "later" else 100,
        "per_device_train_batch_size": BATCH,
    }
    arguments = transformers.TrainingArguments(FOLDER / name, **quiet | defaults | settings)
    return kind(Model(), arguments, train_dataset=data, eval_dataset=eval_dataset)


def train(data, name="later", resume=None, **settings):
    trainer = new_trainer(data, name, **settings)
    trainer.train(resume and str(FOLDER / resume))
    trainer.accelerator.wait_for_everyone()
    return trainer.model.steps


KINDS = {
    "Loader": (loader, Trainer, (1, 6, 8, 11)),
    "Loader over a stream": (lambda: loader(tarfeed.stream, steps_per_epoch=STEPS), Trainer, (1, 6, 8)),
    "Dataset": (lambda: tarfeed.open(SHARDS).map(numbered), transformers.Trainer, (1, 6, 8)),
    "stream": (lambda: stream().unsplit(), transformers.Trainer, (1, 4)),
}
for name, (make, kind, stops) in KINDS.items():
    results[name] = {"whole": train(make(), name, kind=kind)}
    results[name]["from"] = {
        step: train(make(), resume=f"{name}/checkpoint-{step}", kind=kind) for step in stops
    }

accumulating = {"gradient_accumulation_steps": 4, "max_steps": 6}
results["accumulating"] = {"whole": train(loader(), "accumulating", **accumulating)}
results["accumulating"]["from"] = {10: train(loader(), resume="accumulating/checkpoint-3", **accumulating)}

fields = {"n": tarfeed.Int("cls"), "labels": tarfeed.Int("cls")}
odd = tarfeed.Loader(tarfeed.open(SHARDS)[:21], fields, batch_size=4)
trainer = new_trainer(None, eval_dataset={"odd": odd})
results["evaluated"] = [trainer.evaluate()["eval_odd_loss"], trainer.predict(odd).predictions.tolist()]

results["stream past its first pass"] = refusal(
    lambda: train(stream().unsplit(), resume="stream/checkpoint-8")
)
results["stream that is split twice"] = refusal(
    lambda: train(stream().split_by_rank(), kind=transformers.Trainer)
)
results["Loader in the stock Trainer"] = refusal(lambda: train(loader(), kind=transformers.Trainer))
results["Loader with no length"] = refusal(lambda: train(loader(tarfeed.stream, uneven=True)))
results["another epoch length"] = refusal(
    lambda: train(loader(steps_per_epoch=5), resume="Loader/checkpoint-8")
)
results["another seed"] = refusal(lambda: train(loader(seed=1), resume="Loader/checkpoint-8"))
results["another batch size"] = refusal(lambda: train(loader(batch_size=3)))
finish()
