"""Lightning, Accelerate and the Hugging Face Trainer on two real ranks. The programs are in frameworks/."""

import json
import sys

import pytest
from support import LOOPBACK, ROOT, output_of, run, torchrun, write_numbers

STEPS = 6


def on_two_ranks(tmp_path_factory, launcher, program):
    folder = tmp_path_factory.mktemp("run")
    shards = write_numbers(folder / "shards", [12] * 4)
    env = LOOPBACK | {"XDG_CACHE_HOME": folder, "HF_HUB_OFFLINE": 1}
    output_of(run(*launcher, ROOT / "tests/frameworks/programs" / program, shards, folder, env=env))
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    return on_two_ranks(tmp_path_factory, [sys.executable], "with_lightning.py")


@pytest.fixture(scope="module")
def accelerate(tmp_path_factory):
    return on_two_ranks(tmp_path_factory, torchrun(2), "with_accelerate.py")


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    return on_two_ranks(tmp_path_factory, torchrun(2), "with_trainer.py")


KINDS = ["Loader", "Loader over a stream", "Dataset", "stream"]
RUNS = [(framework, kind) for framework in ("lightning", "accelerate", "trainer") for kind in KINDS]
RUNS += [("lightning", "Loader with no length"), ("trainer", "accumulating")]


@pytest.mark.parametrize(("framework", "kind"), RUNS)
def test_every_sample_comes_once_an_epoch_and_epochs_differ(request, framework, kind):
    first, second = (rank[kind]["whole"] for rank in request.getfixturevalue(framework))
    assert len(first) == len(second) == 3 * STEPS
    epochs = [sum(first[at : at + STEPS] + second[at : at + STEPS], []) for at in range(0, 3 * STEPS, STEPS)]  # noqa: RUF017
    assert [sorted(epoch) for epoch in epochs] == [list(range(48))] * 3
    assert len(set(map(tuple, epochs))) == 3


@pytest.mark.parametrize(("framework", "kind"), RUNS)
def test_a_resume_goes_on_exactly(request, framework, kind):
    for rank in request.getfixturevalue(framework):
        whole, resumed = rank[kind]["whole"], rank[kind]["from"]
        assert resumed and resumed == {done: whole[int(done) :] for done in resumed}


@pytest.mark.parametrize(
    ("framework", "case", "remedy"),
    [
        ("lightning", "Dataset in mid-epoch", "train on tarfeed.Loader("),
        ("lightning", "stream in mid-epoch", "train on tarfeed.Loader("),
        ("lightning", "stream that does not say", "add .split_by_rank()"),
        ("lightning", "stream that is unsplit", "use .split_by_rank()"),
        ("lightning", "uneven ranks", "set steps_per_epoch"),
        ("accelerate", "stream that does not say", "add .unsplit()"),
        ("accelerate", "stream that is split twice", "use .unsplit()"),
        ("accelerate", "uneven ranks", "set steps_per_epoch"),
        ("accelerate", "skipping unprepared", "tarfeed.accelerate.Accelerator"),
        ("accelerate", "skipping by the function", "accelerator.skip_first_batches(loader, n)"),
        ("trainer", "stream past its first pass", "steps_per_epoch=...)"),
        ("trainer", "stream that is split twice", "use .unsplit()"),
        ("trainer", "Loader in the stock Trainer", "tarfeed.transformers.Trainer"),
        ("trainer", "Loader with no length", "set its steps_per_epoch"),
        ("trainer", "another epoch length", "6 batches an epoch and 1 an update and this run has 5"),
        ("trainer", "another seed", "the seed is 0 there and 1 here"),
        ("trainer", "another batch size", "per_device_train_batch_size is 4"),
    ],
)
def test_what_would_go_wrong_is_refused_on_both_ranks(request, framework, case, remedy):
    for rank in request.getfixturevalue(framework):
        assert remedy in rank[case]


def test_the_rank_that_lightning_starts_has_its_share_before_fit(lightning):
    assert lightning[1]["before fit"] == [STEPS, [1, 3, 5, 7]]


def test_accelerate_ends_an_accumulation_with_the_epoch(accelerate):
    assert (
        accelerate[0]["synchronised"]
        == accelerate[1]["synchronised"]
        == [False, False, False, True, False, True]
    )


def test_accelerate_restores_a_loader_that_is_prepared_after_loading(accelerate):
    for rank in accelerate:
        assert rank["loaded before prepare"] == rank["Loader"]["whole"][8:12]


def test_metrics_are_gathered_once_for_each_sample_and_in_order(accelerate, trainer):
    for rank in accelerate:
        assert rank["gathered"] == [[list(range(21)), list(range(21)), 21]] * 6
        assert rank["gathered after the loop"] == [0, 0, 1]
    for rank in trainer:
        assert rank["evaluated"] == [pytest.approx(10), list(range(21))]
