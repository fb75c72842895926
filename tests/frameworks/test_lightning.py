"""Where Lightning's count of epochs and a Loader's part ways, on one rank. test_frameworks.py has two ranks."""

import importlib
import itertools

import pytest
import tarfeed
import torch
from support import NUMBER, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore")
KINDS = {"indexed": {}, "stream": {"read": tarfeed.stream}, "steps_per_epoch": {"steps_per_epoch": 6}}
of_each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@pytest.fixture
def loader(tmp_path):
    """Makes Loaders with six steps an epoch."""
    shards = write_numbers(tmp_path / "shards", [6] * 4)

    def make(read=tarfeed.open, **settings):
        return tarfeed.Loader(read(shards), NUMBER, **{"batch_size": 4, "shuffle": True} | settings)

    return make


@pytest.fixture
def fit(tmp_path):
    """Gives the keys of each step. `data` may be a function, which is called for each epoch."""

    def run(data, resume=None, saving=None, package="lightning.pytorch", **settings):
        lightning, steps = importlib.import_module(package), []

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)

            def train_dataloader(self):
                return data() if callable(data) else data

            def training_step(self, batch):
                steps.append(
                    [one["__key__"] for one in batch] if isinstance(batch, list) else batch["__key__"]
                )
                return self.layer(torch.ones(1)).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 1e-6)

        saver = lightning.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saving or {})
        lightning.Trainer(
            accelerator="cpu",
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            enable_checkpointing=saving is not None,
            callbacks=[saver] * (saving is not None),
            reload_dataloaders_every_n_epochs=int(callable(data)),
            **{"max_epochs": 3} | settings,
        ).fit(Model(), ckpt_path=resume and tmp_path / f"step={resume}.ckpt")
        return steps

    return run


def epochs_of(loader, count=3):
    return [[batch["__key__"] for batch in loader] for _ in range(count)]


def steps_of(loader):
    return list(itertools.chain(*epochs_of(loader)))


@of_each_kind
@pytest.mark.parametrize("is_reloaded", [False, True])
@pytest.mark.parametrize("saving", [{}, {"every_n_train_steps": 3}], ids=["by epoch", "by step"])
def test_a_run_and_its_resumes_have_the_loaders_own_order(loader, fit, kind, is_reloaded, saving):
    def data():
        return (lambda: loader(**kind)) if is_reloaded else loader(**kind)

    whole = steps_of(loader(**kind))
    assert fit(data(), saving=saving) == whole
    for step in (6, 9, 12) if saving else (6, 12):
        assert fit(data(), resume=step) == whole[step:]


@of_each_kind
def test_a_run_that_max_steps_stopped_goes_on_with_the_next_batch(loader, fit, kind):
    whole = steps_of(loader(**kind))
    assert fit(loader(**kind), saving={}, max_steps=4, max_epochs=-1) == whole[:4]
    assert fit(loader(**kind), resume=4, max_steps=14, max_epochs=-1) == whole[4:14]
    # Without max_steps, Lightning takes that epoch for done.
    assert fit(loader(**kind), resume=4) == whole[6:]


@of_each_kind
@pytest.mark.parametrize("limit", [1, 3])
def test_each_limited_epoch_is_the_start_of_a_new_one(loader, fit, kind, limit):
    expected = [step for epoch in epochs_of(loader(**kind)) for step in epoch[:limit]]
    assert fit(loader(**kind), saving={}, limit_train_batches=limit) == expected
    assert fit(loader(**kind), resume=limit, limit_train_batches=limit) == expected[limit:]


@of_each_kind
@pytest.mark.parametrize("trial", [{"fast_dev_run": 3}, {"max_steps": 2}])
def test_a_loader_that_has_been_fitted_before_gives_whole_epochs(loader, fit, kind, trial):
    used = loader(**kind)
    fit(used, **trial)
    assert fit(used, max_epochs=2) == steps_of(loader(**kind))[6:]


def test_a_loader_that_is_cycled_beside_a_longer_one_never_repeats_a_lap(loader, fit):
    def pair():
        return [loader(), loader(batch_size=8, seed=1)]

    whole = fit(pair(), saving={"every_n_train_steps": 1})
    assert [short for _, short in whole] == list(itertools.chain(*epochs_of(pair()[1], 6)))
    for step in (2, 3, 5, 6, 10):
        assert fit(pair(), resume=step) == whole[step:]


def test_overfit_batches_repeats_those_of_an_unshuffled_loader(loader, fit):
    assert fit(loader(shuffle=False), overfit_batches=2) == steps_of(loader(shuffle=False))[:2] * 3


def test_lightning_gets_the_callback_under_its_older_name_too(loader, fit):
    older = {"package": "pytorch_lightning"}
    whole = fit(loader(tarfeed.stream), saving={"every_n_train_steps": 2}, **older)
    assert fit(loader(tarfeed.stream), resume=2, **older) == whole[2:] == steps_of(loader(tarfeed.stream))[2:]
