"""Run by torchrun."""

import accelerate
import tarfeed
import torch
from accelerate.utils import DataLoaderConfiguration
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
from tarfeed.accelerate import Accelerator
from torch.utils.data import DataLoader


def new_accelerator(**settings):
    config = DataLoaderConfiguration(use_seedable_sampler=True, data_seed=0)
    return Accelerator(cpu=True, dataloader_config=config, **settings)


def train(data, name, done=0, loads=True):
    """The loop of Accelerate's own examples, which works out its place from the number of steps."""
    accelerator, model, steps = new_accelerator(), torch.nn.Linear(1, 1), []
    model, _, data = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1e-6), data)
    if done and loads:
        accelerator.load_state(FOLDER / f"{name} {done}")
    for epoch in range(done // STEPS, EPOCHS):
        data.set_epoch(epoch)
        for batch in accelerator.skip_first_batches(data, done % STEPS) if epoch == done // STEPS else data:
            steps.append(batch["n"].tolist())
            if not done:
                accelerator.save_state(FOLDER / f"{name} {len(steps)}")
    accelerator.wait_for_everyone()
    return steps


def of_torch(data, **settings):
    return DataLoader(data, BATCH, collate_fn=collated, **settings)


KINDS = {
    "Loader": loader,
    "Loader over a stream": lambda: loader(tarfeed.stream, steps_per_epoch=STEPS),
    "Dataset": lambda: of_torch(tarfeed.open(SHARDS).map(numbered), shuffle=True),
    "stream": lambda: of_torch(stream().unsplit()),
}
for name, make in KINDS.items():
    results[name] = {"whole": train(make(), name)}
    results[name]["from"] = {done: train(make(), name, done) for done in (1, 6, 8, 11)}
    results[name]["from"][9] = train(make(), name, 9, loads=False)

accelerator = new_accelerator(gradient_accumulation_steps=4)
later = new_accelerator(gradient_accumulation_steps=4)
later.load_state(FOLDER / "Loader 8")
results["loaded before prepare"] = [batch["n"].tolist() for batch in later.prepare(loader())]

results["synchronised"] = []
for _ in accelerator.prepare(loader()):
    with accelerator.accumulate():
        results["synchronised"].append(accelerator.sync_gradients)

results["gathered"] = []
for settings in ({}, {"pad_last": True}, {"world_size": 1}):
    odd = accelerator.prepare(
        tarfeed.Loader(tarfeed.open(SHARDS)[:21], {"n": tarfeed.Int("cls")}, batch_size=4, **settings)
    )
    for _ in range(2):
        numbers, keys, repeated = [], [], 0
        for batch in odd:
            numbers += accelerator.gather_for_metrics({"in": (batch["n"],)})["in"][0].tolist()
            keys += accelerator.gather_for_metrics(batch["__key__"])
            repeated += len(accelerator.gather_for_metrics(torch.ones(4)))
        results["gathered"].append([numbers, list(map(int, keys)), repeated])
results["gathered after the loop"] = accelerator.gather_for_metrics(
    torch.arange(1 + accelerator.process_index)
).tolist()

results["stream that does not say"] = refusal(lambda: next(iter(of_torch(stream()))))
results["stream that is split twice"] = refusal(
    lambda: next(iter(accelerator.prepare(of_torch(stream().split_by_rank()))))
)
results["uneven ranks"] = refusal(lambda: next(iter(accelerator.prepare(loader(tarfeed.stream)))))
results["skipping unprepared"] = refusal(
    lambda: accelerate.skip_first_batches(loader(tarfeed.stream, steps=9), 2)
)
results["skipping by the function"] = refusal(
    lambda: accelerate.skip_first_batches(accelerator.prepare(loader()), 2)
)
finish()
