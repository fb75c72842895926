"""The user's functions: how they are called, what they are told, and what becomes of their mistakes."""

import functools
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tarfeed
from support import NUMBER, counted, flat, npy, wait_until, write_numbers, write_tar
from torch.utils.data import DataLoader


@pytest.fixture
def sixty(tmp_path):
    return write_numbers(tmp_path / "sixty", [15] * 4)


class Crowd:
    """Counts the calls that are under way at once."""

    def __init__(self):
        self.inside, self.most = set(), 0

    def visit(self, value, _=None):
        self.inside.add(threading.get_ident())
        time.sleep(0.002)
        self.most = max(self.most, len(self.inside))
        self.inside.remove(threading.get_ident())
        return value

    def __len__(self):
        return 60

    def __getitem__(self, number):
        return self.visit({"cls": int(number)})


STAGES = {
    "map": lambda data, crowd, **how: data.map(crowd.visit, **how),
    "select": lambda data, crowd, **how: data.select(crowd.visit, **how),
    "decode": lambda data, crowd, **how: data.decode(decoders={"cls": crowd.visit}, **how),
    "associate": lambda data, crowd, **how: data.associate(crowd, **how),
    "from_rows": lambda data, crowd, **how: tarfeed.from_rows(crowd, **how),
}


def load(data, **settings):
    return flat(tarfeed.Loader(data, NUMBER, **{"batch_size": 8, "threads": 4} | settings))


@pytest.mark.parametrize("stage", STAGES)
def test_calls_overlap_only_when_that_is_asked_for(sixty, stage):
    alone, together = Crowd(), Crowd()
    assert load(STAGES[stage](tarfeed.open(sixty), alone)) == list(range(60)) and alone.most == 1
    assert load(STAGES[stage](tarfeed.open(sixty), together, parallel="threads")) == list(range(60))
    assert together.most > 1
    with pytest.raises(ValueError, match="parallel is 'fibres'"):
        STAGES[stage](tarfeed.open(sixty), alone, parallel="fibres")


def test_the_functions_of_one_loader_take_turns_since_they_may_share_a_tokenizer(sixty):
    crowd, data = Crowd(), tarfeed.open(sixty)
    chosen = data.select(lambda sample: crowd.visit(sample))
    load(
        tarfeed.mix(
            [chosen.map(lambda sample: crowd.visit(sample)), data.map(lambda sample: crowd.visit(sample))],
            [1, 1],
        )
    )
    assert crowd.most == 1


def test_one_function_takes_turns_across_loaders_and_stages(sixty):
    crowd, data = Crowd(), tarfeed.open(sixty)
    readers = [
        lambda: load(data.map(crowd.visit)),
        lambda: load(data.map(functools.partial(crowd.visit, _=1))),
        lambda: [data.associate(crowd)[number] for number in range(60)],
        lambda: list(tarfeed.open(sixty, rename_files=crowd.visit)),
    ]
    with ThreadPoolExecutor(4) as pool:
        assert [len(done) for done in pool.map(lambda read: read(), readers)] == [60] * 4
    assert crowd.most == 1


def test_a_function_may_read_a_dataset_that_calls_it(ten):
    def with_first(sample):
        return sample if sample["__key__"] == "0" else sample | {"first": data[0]["cls"]}

    data = tarfeed.open(ten).map(with_first)
    assert load(data) == list(range(10))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_call_a_function_that_its_parent_is_in(ten):
    parent, entered, leave = os.getpid(), threading.Event(), threading.Event()

    def stuck_in_parent(sample):
        if os.getpid() == parent:
            entered.set()
            leave.wait(60)
        return sample

    data = tarfeed.open(ten).map(stuck_in_parent)
    batches = iter(tarfeed.Loader(data, NUMBER, batch_size=10))
    wait_until(entered.is_set)
    assert counted(DataLoader(data, batch_size=None, num_workers=1, timeout=30)) == list(range(10))
    leave.set()
    assert flat(batches) == list(range(10))


def test_statistics_say_when_calls_wait_for_each_other(sixty):
    def bottleneck(**how):
        loader = tarfeed.Loader(
            tarfeed.open(sixty).map(Crowd().visit, **how), NUMBER, batch_size=20, threads=4, epochs=3
        )
        list(loader)
        return loader.stats()["bottleneck"]

    assert bottleneck() == "function" != bottleneck(parallel="threads")


def seed_of(sample):
    return {"seed": sample["__seed__"]}


def seeds(samples):
    return [int(sample["seed"]) for sample in samples]


def test_a_map_has_a_seed_without_a_loader_too(ten):
    data = tarfeed.open(ten).map(seed_of)
    loader = tarfeed.Loader(data, batch_size=10)
    first, second = (batch["seed"].tolist() for _ in range(2) for batch in loader)
    assert seeds(data) == first and seeds(data) == second != first
    # A wrapper around the Dataset hides its epochs, and would otherwise repeat its augmentations in each.
    assert len(set(seeds(data[number] for _ in range(3) for number in range(10)))) == 30
    data.set_epoch(1)
    assert seeds(data[number] for number in range(10)) == second


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_a_dataloader_gets_new_seeds_in_each_epoch(ten, read, workers):
    batches = DataLoader(read(ten).map(seed_of), batch_size=2, **workers)
    assert len({seed for _ in range(3) for batch in batches for seed in batch["seed"].tolist()}) == 30


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_set_epoch_chooses_the_next_order_of_a_stream_and_later_ones_differ(sixty, workers):
    data = tarfeed.stream(sixty).shuffle(50)
    batches, orders = DataLoader(data, batch_size=None, **workers), []
    for epoch in (7, None, None, 7):
        if epoch:
            data.set_epoch(epoch)
        orders.append(tuple(counted(batches)))
    assert (
        orders[0] == orders[3]
        and len(set(orders)) == 3
        and all(sorted(order) == list(range(60)) for order in orders)
    )


def test_a_renamed_field_keeps_its_format_behind_a_map_unless_that_changes_it(tmp_path):
    renamed = tarfeed.open(write_tar(tmp_path / "x.tar", [("0.npy", npy(np.arange(3)))])).rename({"x": "npy"})
    for function, expected in [(dict, [0, 1, 2]), (lambda _: {"x": b"[5]"}, [5])]:
        assert tarfeed.Loader(renamed.map(function), [tarfeed.Array("x")], batch_size=1).read()[
            0
        ].tolist() == [expected]


@pytest.mark.parametrize(
    "function", [lambda sample: sample["clss"], lambda sample: None, lambda sample: {1: 2}]
)
def test_a_mistake_in_a_function_is_not_answered_with_advice_to_skip(ten, function):
    with pytest.raises(tarfeed.Error) as raised:
        load(tarfeed.open(ten).map(function))
    assert "skip" not in str(raised.value).partition("sample ")[2]


def test_a_missing_name_is_raised_also_under_skip(ten):
    data = tarfeed.open(ten).map(lambda sample: sample if sample["__key__"] != "5" else nowhere)  # noqa: F821
    with pytest.raises(tarfeed.Error, match='sample "5".*NameError') as raised:  # noqa: RUF043
        load(data, on_error="skip")
    assert isinstance(raised.value.__cause__, NameError)


def test_skipping_is_refused_when_every_sample_fails(sixty, read):
    loader = tarfeed.Loader(read(sixty), {"n": tarfeed.Int("label")}, batch_size=4, on_error="skip")
    with pytest.raises(
        tarfeed.Error, match=r"no such field.*every other sample that was tried is bad too"
    ) as raised:
        list(loader)
    assert "set on_error" not in str(raised.value)
    assert loader.stats()["batches"] == (0 if read is tarfeed.open else 14)


def test_an_endless_stream_of_bad_samples_is_refused_too(sixty):
    loader = tarfeed.Loader(
        tarfeed.stream(sixty), {"n": tarfeed.Int("label")}, batch_size=500, on_error="skip", steps=10**9
    )
    with pytest.raises(tarfeed.Error, match="every other sample"):
        list(loader)


def test_skipping_goes_on_through_a_bad_start():
    data = tarfeed.from_rows([{}] * 4500 + [{"cls": 1}] * 500)
    assert (
        load(data, on_error="skip", batch_size=100)
        == load(data.select(bool), on_error="skip", batch_size=100)
        == [1] * 500
    )


@pytest.mark.parametrize(
    "pattern", ["*.wav", "wav;flac", "wav,flac", "wav flac", "", "wav$", "(wav|flac)", "a/wav"]
)
def test_a_decoder_that_could_match_no_field_is_refused(ten, pattern):
    with pytest.raises(ValueError, match="can match no field"):
        tarfeed.open(ten).decode(decoders={pattern: len})


def counting_from_zero(tmp_path, kind):
    """Two sources whose keys are both 0, 1 and 2."""
    if kind == "rows":
        return [tarfeed.from_rows([{"cls": n}] * 3) for n in range(2)]
    for part in range(2):
        if kind == "lines":
            (tmp_path / f"{part}.jsonl").write_text("\n".join(map(json.dumps, range(3))))
        else:
            write_tar(tmp_path / f"{part}.tar", [(f"{n}.cls", b"%d" % part) for n in range(3)])
    return sorted(tmp_path.iterdir())


TABLE = {key: {"row": n} for n in range(10) for key in (str(n), f"{n:09}")}


@pytest.mark.parametrize(
    ("read", "kind", "given"),
    [
        (tarfeed.open, "tar", 0),
        (tarfeed.open, "lines", 0),
        (tarfeed.stream, "lines", 0),
        (tarfeed.stream, "tar", 3),
        (lambda rows: rows, "rows", 3),
    ],
)
def test_associate_refuses_a_key_that_two_sources_have(tmp_path, read, kind, given):
    """`given` samples come first where keys cannot be known before they are read."""
    parts = list(map(read, counting_from_zero(tmp_path, kind)))
    loader = tarfeed.Loader(tarfeed.concat(parts).associate(TABLE), batch_size=1, threads=1, on_error="skip")
    with pytest.raises(ValueError, match="has this key too"):
        list(loader)
    assert loader.stats()["samples"] == given
    each_alone = tarfeed.concat([part.associate(TABLE) for part in parts])
    assert [sample["row"] for sample in each_alone] == [0, 1, 2] * 2


def test_associate_takes_a_sample_that_comes_twice_and_a_key_that_a_map_shares(ten, read):
    data = read(ten)
    assert [sample["row"] for sample in tarfeed.concat([data, data]).associate(TABLE)] == [*range(10)] * 2
    assert [
        sample["row"] for sample in data.map(lambda sample: sample | {"__key__": "7"}).associate(TABLE)
    ] == [7] * 10
