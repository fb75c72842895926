"""Stages against lists, and how they compose with ranks, resuming and Python."""

import gc
import os
import pickle
import random
import threading
import weakref
from collections import Counter, namedtuple
from itertools import islice

import numpy as np
import pytest
import tarfeed
from support import (
    NUMBER,
    counted,
    fields_of,
    flat,
    output_of,
    run_python,
    same,
    wait_until,
    write_numbers,
    write_tar,
)


@pytest.fixture
def hundred(tmp_path):
    return write_numbers(tmp_path / "hundred", [30, 0, 45, 25])


def loader(data, **options):
    return tarfeed.Loader(data, NUMBER, **{"batch_size": 4} | options)


def is_odd(sample):
    return int(sample["cls"]) % 2


def doubled(sample):
    return {"cls": 2 * int(sample["cls"]) + 1}


def random_stage(draws, data, model, source):
    """A dataset with one more stage, and the list of `cls` that it must give."""
    start, stop, step = draws.randint(0, 9), draws.choice([None, draws.randint(20, 150)]), draws.randint(1, 2)
    stages = [
        lambda: (data.slice(start, stop, step), model[start:stop:step]),
        lambda: (data.map(doubled), [2 * n + 1 for n in model]),
        lambda: (data.decode(), model),
        lambda: (data.cache(), model),
        lambda: (data.rename({"was": "jpg;cls"}).rename({"cls": "w*"}), model),
        lambda: (tarfeed.concat([data, source]), model + list(range(100))),
        lambda: (
            (data.subset if type(data) is tarfeed.Dataset else data.select)(is_odd),
            [n for n in model if n % 2],
        ),
    ]
    return draws.choice(stages)()


def test_random_stages_agree_with_lists_on_any_ranks(hundred, read):
    source = read(hundred)
    for seed in range(40):
        draws, data, model = random.Random(seed), source, list(range(100))
        for _ in range(draws.randint(1, 5)):
            data, model = random_stage(draws, data, model, source)
        for each in (data, data, pickle.loads(pickle.dumps(data))):
            assert [int(sample["cls"]) for sample in each] == model, (seed, data.graph())
        if read is tarfeed.open:
            assert [int(data[n]["cls"]) for n in range(len(data))] == model, seed
        if len(model) >= 12:
            shuffle = draws.choice([True, "window"]) if read is tarfeed.open else True
            ranks = [loader(data, shuffle=shuffle, rank=rank, world_size=2, uneven=True) for rank in range(2)]
            assert (
                sorted(n for rank in ranks for n in flat(rank)) == sorted(model)
                and flat(loader(data)) == model
            ), seed
    assert counted(source) == list(range(100))


def test_slices_follow_python(hundred):
    data = tarfeed.open(hundred)
    for bounds in [slice(-10, None), slice(5, -90, 2), slice(50, 20), slice(None, 1000, 33)]:
        assert counted(data[bounds]) == list(range(100))[bounds]
    for step in (0, -1):
        with pytest.raises(ValueError, match="step"):
            data.slice(0, None, step)


def test_slices_and_subsamples_are_the_same_in_every_epoch(hundred):
    opened, streamed = tarfeed.open(hundred), tarfeed.stream(hundred)
    half = counted(opened.subsample(0.5))
    assert 35 < len(half) < 65 and half == counted(streamed.subsample(0.5)) != counted(
        opened.subsample(0.5, seed=1)
    )
    assert 10 < len(opened.subsample(0.5).subsample(0.5)) < 35 and len(opened.subsample(1)) == 100
    mixed = tarfeed.mix([opened[:80], opened[80:]], [4, 1])
    for data in (streamed.subsample(0.5), streamed.shuffle(50).slice(0, 10), mixed[:30]):
        each = loader(data, shuffle=True, seed=5)
        assert sorted(flat(each)) == sorted(flat(each)) == sorted(counted(data))


@pytest.mark.parametrize("shuffle", [False, "full", "window"])
def test_a_mix_shares_each_epoch_by_weight_and_its_parts_carry_on(shuffle):
    parts = [range(0, 700), range(700, 750), range(750, 800)]
    data = tarfeed.mix([tarfeed.from_rows([{"cls": n} for n in part]) for part in parts], [0.25, 0.75, 0])
    each = loader(data, shuffle=shuffle, batch_size=100)
    epochs = [flat(each) for _ in range(7)]
    assert len(data) == 800 and all(sum(n < 700 for n in epoch) == 200 for epoch in epochs)
    assert Counter(n for epoch in epochs for n in epoch) == dict.fromkeys(parts[0], 2) | dict.fromkeys(
        parts[1], 84
    )
    large = [n for epoch in epochs for n in epoch if n < 700]
    if shuffle:
        assert max(large[:200] + large[800:1000]) >= 300
    else:
        assert large == [*parts[0], *parts[0]] and [sample["cls"] for sample in data] == epochs[0]
        assert all(30 < sum(n < 700 for n in epochs[0][rank::4]) < 70 for rank in range(4))


def test_a_mix_with_a_stream_lasts_until_each_part_has_come_whole(hundred):
    parts = [tarfeed.stream(hundred).slice(0, 90), tarfeed.open(hundred)[90:]]
    got = counted(tarfeed.mix(parts, [1, 1]))
    small = [n for n in got if n >= 90]
    assert [n for n in got if n < 90] == list(range(90)) and got != counted(
        tarfeed.mix(parts, [1, 1], seed=1)
    )
    assert 60 < len(small) < 130 and small == [90 + n % 10 for n in range(len(small))]


def test_staged_data_resumes_on_other_ranks_and_only_as_itself(hundred):
    def data(weight=2, test=is_odd):
        return tarfeed.mix(
            [tarfeed.open(hundred).subset(test), tarfeed.open(hundred)[:9].map(doubled)], [weight, 1]
        )

    whole, first = flat(loader(data(), shuffle=True, epochs=3)), loader(data(), shuffle=True, epochs=3)
    before, ranks = (
        flat(islice(first, 20)),
        [loader(data(), shuffle=True, epochs=3, rank=n, world_size=2) for n in (0, 1)],
    )
    for rank, each in enumerate(ranks):
        each.load_state_dict(first.state_dict())
        assert flat(each) == whole[len(before) + rank :: 2]
    for other in (data(weight=3), data(test=lambda sample: not is_odd(sample))):
        with pytest.raises(ValueError, match="stages that choose, mix or shuffle samples differ"):
            loader(other, shuffle=True).load_state_dict(first.state_dict())


def test_only_the_members_that_are_named_are_read(tmp_path, backend):
    members = [(f"{n}.{field}", b"%d" % n) for n in range(8) for field in ("cls", "json", "npy")]
    data = tarfeed.open(path := write_tar(tmp_path / "x.tar", members))
    # Reading an npy would now find that the shard has changed.
    with path.open("r+b") as file:
        file.write(path.read_bytes().replace(b".npy", b".NPY"))
    seen = []
    staged = data.decode().subset(
        lambda sample: seen.append(fields_of(sample)) or sample["cls"] % 2, fields=["cls"]
    )
    staged = (
        staged.rename({"label": "jsn;json", "cls": "npy"})
        .rename({"cls": "lab*"})
        .associate(lambda key: {"a": 1})
    )
    assert seen == [{"cls": n} for n in range(8)] and flat(loader(staged.trace("here"))) == [1, 3, 5, 7]
    with pytest.raises(tarfeed.Error, match="changed since"):
        loader(data.map(dict)).read()


def test_stages_do_not_change_the_pixels(photos):
    def pixels(data):
        return tarfeed.Loader(
            data, {"x": tarfeed.Image(size=32, crop="random")}, batch_size=60, shuffle=True
        ).read()["x"]

    data = tarfeed.open(photos)
    for staged in (
        data.subset(bool).rename({"png": "jpg"}),
        data.decode(),
        data.decode().map(dict),
        data.cache(),
    ):
        assert np.array_equal(pixels(staged), pixels(data))


def test_rename():
    data = tarfeed.from_rows([{"__key__": "k", "jpg": 1, "seg.png": 2, "depth.png": 3}])
    assert fields_of(data.rename({"a": "png;JPG", "b": "*.jpg", "id": "__key__"}, keep=False)[0]) == {
        "a": 1,
        "b": 1,
        "id": "k",
    }
    assert fields_of(data.rename({"jpg": "seg.*", "seg.png": "jpg"})[0]) == {
        "depth.png": 3,
        "jpg": 2,
        "seg.png": 1,
    }
    for old, words in [
        ("*.png", 'both "seg.png" and "depth.png" match'),
        ("a;b", "no such field"),
        ("*.txt", "no such field"),
    ]:
        with pytest.raises(tarfeed.Error, match=words):
            data.rename({"x": old})[0]


def test_associate(ten):
    data = tarfeed.open(ten).associate({str(n): {"cls": -n} for n in range(9)})
    assert flat(loader(data, on_error="skip")) == [-n for n in range(9)]
    with pytest.raises(tarfeed.Error, match='sample "9": associate\'s table does not have its key'):
        data[9]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: None, "returned None"),
        (lambda: {"__bad__": True}, "set __bad__"),
        (lambda: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_map_can_make_a_sample_bad(ten, spoil, words):
    data = tarfeed.open(ten).map(lambda sample: spoil() if sample["cls"] == b"5" else sample)
    with pytest.raises(tarfeed.Error, match=f'part-0002.tar", sample "5": map\'s function {words}') as raised:
        list(loader(data))
    assert isinstance(raised.value.__cause__, ZeroDivisionError) == ("raised" in words)
    assert [batch["__key__"] for batch in loader(data, on_error="skip")][1] == ["4", "6", "7"]
    assert len(flat(loader(data, on_error="replace"))) == 10


def test_a_map_keeps_the_key_and_may_return_anything_outside_a_loader(ten):
    data = tarfeed.open(ten)
    assert data.map(lambda _: {"a": 1})[3] == {"__key__": "3", "__url__": data[3]["__url__"], "a": 1}
    pairs = data.map(lambda sample: (sample["__key__"], "__seed__" in sample))
    assert list(pairs.select(lambda pair: pair[0] < "2").map(list)) == [["0", True], ["1", True]]
    with pytest.raises(TypeError, match="return a dict"):
        tarfeed.Loader(pairs, batch_size=1).read()
    with pytest.raises(SystemExit):
        list(loader(data.map(lambda _: exit()), on_error="skip"))


def test_seeds_follow_the_position_and_nothing_else(hundred, read):
    def seeds(stage="second", **options):
        data = read(hundred).map(lambda sample: {"first": sample["__seed__"]})
        data = data.map(lambda sample: sample | {"second": sample["__seed__"]})
        return [
            n
            for batch in tarfeed.Loader(data, epochs=2, uneven=True, **{"batch_size": 9} | options)
            for n in batch[stage].tolist()
        ]

    whole = seeds()
    assert len({*whole, *seeds("first"), *seeds(seed=1)}) == 600 and max(whole) < 2**32
    assert whole == seeds(batch_size=1, threads=3)
    assert sorted(seeds(rank=0, world_size=2) + seeds(rank=1, world_size=2)) == sorted(whole)


@pytest.mark.parametrize("consume", [list, lambda data: list(loader(data, threads=2))])
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="plain iteration takes a thread for each CPU")
def test_a_parallel_map_runs_on_several_threads_that_keep_their_locals(hundred, consume):
    both, local, starts = threading.Barrier(2, timeout=30), threading.local(), []

    def meet(sample):
        if not hasattr(local, "started"):
            local.started = True
            starts.append(threading.get_ident())
            if len(starts) <= 2:
                both.wait()
        return sample

    consume(tarfeed.open(hundred).map(meet, parallel="threads"))
    assert len(starts) == len(set(starts)) >= 2


def test_a_cache_makes_each_sample_once_and_hands_out_copies(hundred, read):
    calls = []

    def make(sample):
        calls.append(sample["__key__"])
        return sample | {"list": [sample["__seed__"]], "array": np.zeros(1)}

    def spoil(sample):
        sample["list"].append(0)
        sample["array"] += 1
        return sample

    data = read(hundred).map(make).cache().map(spoil)
    first = list(data)
    assert sorted(flat(loader(data, shuffle=True))) == list(range(100)) and len(calls) == 100
    assert [(sample["list"], sample["array"]) for sample in data] == [([s["list"][0], 0], 1) for s in first]
    fresh = tarfeed.Loader(read(hundred).map(make).cache(), batch_size=100, seed=9).read()
    assert fresh["list"] == [sample["list"][:1] for sample in first]


def test_a_cache_never_takes_an_unfinished_pass_for_whole(tmp_path):
    folder = write_numbers(tmp_path / "many", [3000])
    data = tarfeed.stream(f"pipe:cat {folder}/*.tar; test -e {tmp_path}/mended").cache()
    next(iter(data))
    with pytest.raises(tarfeed.Error, match="exit code 1"):
        list(data)
    (tmp_path / "mended").touch()
    assert counted(data) == list(range(3000))
    (tmp_path / "mended").unlink()
    assert counted(data) == list(range(3000))


def test_trace_and_graph(ten, caplog):
    data = tarfeed.concat(
        [tarfeed.open(ten).decode().trace("seen"), tarfeed.from_rows([{"cls": 1}]).map(doubled)]
    )[3:4]
    assert counted(data) == [3] and caplog.messages == ['seen: "3" {"cls": 3}']
    graph = loader(data).graph()
    assert (graph.name, graph.settings["batch_size"], graph.inputs) == ("Loader", 4, (data.graph(),))
    lines = str(data.graph()).splitlines()
    assert lines[:3] == ["slice(start=3, stop=4, step=1)", "  concat()", "    trace(label='seen')"]
    assert lines[-2:] == ["    map(fn='doubled')", "      from_rows(rows='list of 1')"]


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda data: data.map("name"), TypeError, "give a function"),
        (lambda data: data.shuffle(0), ValueError, "at least 1"),
        (lambda data: data.subsample(50), ValueError, "from 0 to 1"),
        (lambda data: data.shuffle(2).subset(bool), TypeError, "use select"),
        (lambda data: data.rename({"__key__": "cls"}), ValueError, "use `map`"),
        (lambda data: data.decode("rgb8"), ValueError, 'use "numpy"'),
        (lambda data: tarfeed.concat(data), TypeError, "a list of Datasets"),
        (lambda data: tarfeed.concat([]), ValueError, "at least one"),
        (lambda data: tarfeed.mix([data, data], [1]), TypeError, "give 2 numbers"),
        (lambda data: tarfeed.mix([data, data], [1, -1]), ValueError, "not negative"),
        (
            lambda data: tarfeed.mix([data, data[:0]], [1, 1]),
            ValueError,
            "dataset 1 of the mix has no samples",
        ),
        (lambda data: tarfeed.from_rows({"train": []}), TypeError, "one split"),
        (lambda data: tarfeed.from_rows([1])[0], tarfeed.Error, "the row is of type int"),
        (lambda data: loader(data[:0]), tarfeed.Error, "what its stages keep"),
    ],
)
def test_mistakes_are_named(ten, make, kind, words):
    with pytest.raises(kind, match=words):
        make(tarfeed.open(ten))


def test_an_owner_whose_method_is_mapped_is_collected_with_its_threads(hundred):
    class Owner:
        def __init__(self):
            data = tarfeed.open(hundred).map(self.change).select(self.change)
            self.iterators = [iter(loader(data, steps=999)), iter(data)]

        def change(self, sample):
            return sample

    gc.collect()
    threads, owner = set(os.listdir("/proc/self/task")), Owner()
    assert all(map(next, owner.iterators))
    owner = weakref.ref(owner)
    wait_until(lambda: gc.collect() >= 0 and owner() is None)
    wait_until(lambda: set(os.listdir("/proc/self/task")) <= threads)


def test_a_program_can_fork_and_end_while_its_functions_run(hundred):
    code = """
        import os, time
        data = tarfeed.open(sys.argv[1]).map(lambda sample: time.sleep(0.002) or sample)
        samples, batches = iter(data), iter(tarfeed.Loader(data.select(bool), batch_size=2, steps=9999))
        next(samples), next(batches)
        if os.fork() == 0:
            print(len(list(data)), next(batches)["__key__"], flush=True)
            try:
                next(samples)
            except ValueError as error:
                print(error)
        else:
            print(os.wait()[1])
            busy = iter(data)
    """
    done = run_python(code, hundred)
    assert output_of(done).splitlines() == [
        "100 ['2', '3']",
        "the iterator was made before the process forked; iterate the dataset anew",
        "0",
    ]
    assert "panic" not in done.stderr and "Error" not in done.stderr


def test_a_map_that_works_in_place_changes_nothing_else(ten):
    def spoil(sample):
        sample["deep"]["list"].append(1)
        sample["array"] += 1
        return sample

    def fresh():
        return {"deep": {"list": []}, "array": np.zeros(1)}

    row = fresh()
    for data in (
        tarfeed.from_rows([row] * 10),
        tarfeed.open(ten).associate(lambda key: row),
        tarfeed.stream(ten).map(lambda sample: fresh()).select(bool),
    ):
        each = tarfeed.Loader(data.map(spoil), batch_size=4, pad_last=True)
        next(iter(each))
        assert all(
            same(batch["array"], np.ones((4, 1))) and batch["deep"]["list"] == [[1]] * 4 for batch in each
        )
    assert same(row, fresh())


def test_maps_have_seeds_of_their_own_across_select_and_concat(ten):
    def noting(sample):
        return sample | {"seeds": [*sample.get("seeds", []), sample["__seed__"]]}

    data = tarfeed.open(ten)
    for staged in (
        data.map(noting).select(bool).map(noting),
        tarfeed.concat([data, tarfeed.from_rows([{"__key__": f"r{n}"} for n in range(10)])])
        .map(noting)
        .cache(),
    ):
        assert (
            len({seed for seeds in tarfeed.Loader(staged, batch_size=20).read()["seeds"] for seed in seeds})
            == 20
        )


def test_rows_that_cannot_be_read_are_never_skipped(tmp_path):
    class Files(list):
        def __getitem__(self, number):
            return {"cls": (tmp_path / "gone").read_bytes()}

    inner = tarfeed.open(path := write_tar(tmp_path / "x.tar", [("0.cls", b"0")]))
    path.write_bytes(b"")
    for rows, kind in [(inner, tarfeed.Error), (Files([0]), FileNotFoundError)]:
        with pytest.raises(kind):
            loader(tarfeed.from_rows(rows), on_error="skip").read()


def test_a_state_tells_apart_mixes_that_group_the_same_sources_differently(ten):
    for one in (tarfeed.open(ten), tarfeed.from_rows([{"cls": 1}] * 5)):
        two = tarfeed.concat([one, one])
        state = loader(tarfeed.mix([two, one], [1, 1])).state_dict()
        with pytest.raises(ValueError, match="the stages that choose"):
            loader(tarfeed.mix([one, two], [1, 1])).load_state_dict(state)


def test_a_cached_stream_keeps_the_seeds_of_its_parts_apart(ten):
    data = tarfeed.concat([tarfeed.stream(ten)] * 2).cache().map(lambda sample: {"cls": sample["__seed__"]})
    assert len(set(flat(loader(data, epochs=2)))) == 40


def test_a_cache_costs_nothing_for_samples_that_are_never_made():
    class Rows:
        def __len__(self):
            return 2**61

        def __getitem__(self, number):
            made.append(number)
            return {"n": number}

    made, wanted = [], [0, 255, 256, 2**32, 2**61 - 1]
    data = tarfeed.from_rows(Rows()).cache()
    assert [data[number]["n"] for number in wanted * 2] == wanted * 2 and made == wanted


def test_a_map_gets_copies_of_containers_of_any_class():
    def spoil(sample):
        sample["counts"]["a"] += 1
        sample["pair"].lines.append(1)
        return sample

    rows = [{"counts": Counter(a=1), "pair": namedtuple("Pair", "lines")([])}]
    sample = tarfeed.from_rows(rows).map(spoil)[0]
    assert (type(sample["counts"]), sample["counts"], sample["pair"].lines) == (Counter, {"a": 2}, [1])
    assert rows == [{"counts": {"a": 1}, "pair": ([],)}]


def test_a_map_gets_a_container_that_cannot_be_changed_as_it_is():
    class Frozen(dict):
        def __setitem__(self, key, value):
            raise RuntimeError("it is frozen")

    rows = [{"about": Frozen(a=1, lines=[2])}]
    assert tarfeed.from_rows(rows).map(lambda sample: sample)[0]["about"] == {"a": 1, "lines": [2]}


def test_a_loaders_graph_has_the_arguments_as_they_are_given(ten):
    given = {"batch_size": 4, "shuffle": True, "drop_last": True, "pad_last": False}
    assert given.items() <= loader(tarfeed.open(ten), **given).graph().settings.items()
