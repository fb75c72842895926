"""Loops that are left early, epochs of a fixed length, and the Loader's form in other people's code."""

import itertools
import json
import pickle
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tarfeed
import torch
from order_model import epoch_order
from support import NUMBER, flat, numbers, write_numbers


class Model:
    """The rules of docs/semantics.md, over lists. A place is an epoch and the number of a step in it."""

    def __init__(self, epochs, shuffles):
        self.epochs, self.shuffles = epochs, shuffles
        self.saved = self.next_loop = (0, 0)
        self.peeks = 0

    def go_to(self, place):
        self.saved, self.next_loop, self.peeks = place, place, 0

    def loop(self, most):
        """A `for` that asks for at most this many batches, and is then dropped."""
        epoch, step = start = self.next_loop
        rest = self.epochs[epoch][step:]
        batches, took_last = rest[:most], most >= len(rest)
        after = (epoch + 1, 0) if took_last else (epoch, step + most)
        if most == 0:
            self.saved = start
        elif most == 1 and (self.peeks < 2 or not (self.shuffles or took_last)):
            self.saved, self.peeks = start, self.peeks + 1
        else:
            self.saved, self.peeks = after, self.peeks + 1 if most == 1 else 0
            self.next_loop = (epoch + 1, 0) if took_last or self.shuffles else (epoch, 0)
        self.started = start
        return batches

    def set_epoch(self, epoch):
        if self.saved[0] != epoch:
            self.go_to((epoch, 0))
        elif self.saved != self.next_loop:
            # After a break, the epoch is run again from where that loop began.
            self.go_to(self.started)
        else:
            self.go_to(self.saved)


def chunks(items, size):
    return [items[at : at + size] for at in range(0, len(items), size)]


@pytest.mark.parametrize("case", range(60))
def test_random_peeks_breaks_epochs_saves_and_loads_follow_the_model(tmp_path, case):
    rng = random.Random(case)
    sizes, size = [rng.randrange(1, 9) for _ in range(2)], rng.randrange(1, 6)
    shuffle, per_epoch, is_stream = rng.random() < 0.7, rng.choice([None, None, 1, 2, 5]), case % 3 == 0
    data = (tarfeed.stream if is_stream else tarfeed.open)(write_numbers(tmp_path, sizes))

    def new_loader(**settings):
        return tarfeed.Loader(
            data, NUMBER, **{"batch_size": size, "shuffle": shuffle, "seed": case} | settings
        )

    # A stream's order has no model, so it is taken from a run that is never interrupted.
    orders = [epoch_order(sizes, shuffle, case, epoch) for epoch in range(700)]
    orders = chunks(flat(new_loader(epochs=700, batch_size=999)), sum(sizes)) if is_stream else orders
    endless = list(itertools.chain(*orders))
    epochs = (
        chunks(chunks(endless, size), per_epoch) if per_epoch else [chunks(order, size) for order in orders]
    )
    loader, model, states = new_loader(steps_per_epoch=per_epoch), Model(epochs, shuffle), []

    for turn in range(40):
        match rng.choice(["peek"] * 4 + ["break", "break", "whole", "set_epoch", "save", "load", "copy"]):
            case "peek":
                assert numbers([next(iter(loader))]) == model.loop(1), turn
            case "break":
                most = rng.randrange(5)
                assert numbers(itertools.islice(loader, most)) == model.loop(most), turn
            case "whole":
                assert numbers(loader) == model.loop(999), turn
            case "set_epoch":
                epoch = rng.choice([model.saved[0], model.saved[0], model.saved[0] + 1, rng.randrange(4)])
                loader.set_epoch(epoch)
                model.set_epoch(epoch)
            case "save":
                states.append((json.dumps(loader.state_dict()), model.saved))
            case "load" if states:
                state, place = rng.choice(states)
                loader = rng.choice([loader, new_loader(steps_per_epoch=per_epoch)])
                loader.load_state_dict(json.loads(state))
                model.go_to(place)
            case "copy":
                loader = pickle.loads(pickle.dumps(loader))
                model.go_to(model.next_loop)
        assert loader.epoch == model.next_loop[0], turn


@pytest.fixture
def hundred(tmp_path):
    return write_numbers(tmp_path, [25] * 4)


def shuffled(data, **settings):
    return tarfeed.Loader(data, NUMBER, **{"batch_size": 4, "shuffle": True} | settings)


def test_the_longer_of_two_zipped_loaders_goes_through_its_epochs(hundred):
    short, long = shuffled(tarfeed.open(hundred)[:8]), shuffled(hundred)
    for epoch in range(3):
        assert (
            flat(batch for _, batch in zip(short, long, strict=False))
            == epoch_order([25] * 4, True, 0, epoch)[:8]
        )


def test_a_shuffle_stage_also_makes_a_break_end_the_epoch(hundred):
    loader = shuffled(tarfeed.stream(hundred).shuffle(50), shuffle=False)
    assert flat(itertools.islice(loader, 3)) != flat(itertools.islice(loader, 3)) and loader.epoch == 2


def test_a_kept_iterator_goes_on_and_its_state_counts_its_first_batch(hundred):
    loader, order = shuffled(hundred), epoch_order([25] * 4, True, 0, 0)
    batches = iter(loader)
    first = next(batches)
    loader.set_epoch(0)
    assert loader.state_dict()["position"] == 4 and flat([first, *batches]) == order


def test_a_read_comes_after_a_break_and_before_a_peek(hundred):
    loader = shuffled(hundred, shuffle=False)
    next(iter(loader))
    assert numbers([loader.read()]) == [[0, 1, 2, 3]]
    list(itertools.islice(loader, 2))
    assert numbers([loader.read()]) == [[12, 13, 14, 15]]


def test_an_unshuffled_loader_starts_again_at_its_offset(hundred):
    loader = shuffled(hundred, shuffle=False, offset=10)
    assert flat(itertools.islice(loader, 2)) == flat(itertools.islice(loader, 2)) == list(range(10, 18))


def test_a_break_in_a_run_of_set_length_goes_on_with_the_next_epoch(hundred, read):
    order, loader = flat(shuffled(read(hundred), epochs=2)), shuffled(read(hundred), steps=10)
    assert flat(itertools.islice(loader, 3)) + flat(loader) == order[:12] + order[100:128]


def test_the_ranks_of_a_stream_stay_in_step_after_a_break(tmp_path):
    data = tarfeed.stream(write_numbers(tmp_path, [5, 40]))
    ranks = [shuffled(data, steps=20, rank=rank, world_size=2) for rank in range(2)]
    for loader in ranks:
        assert len(list(itertools.islice(loader, 3))) == 3
    assert ranks[0].state_dict() == ranks[1].state_dict() and [len(list(loader)) for loader in ranks] == [
        17,
        17,
    ]


@pytest.mark.parametrize("length", [{"steps": 5}, {"epochs": 1}])
def test_a_finished_run_is_empty_once_after_loading_and_otherwise_refused(hundred, read, length):
    loader, resumed = shuffled(read(hundred), **length), shuffled(read(hundred), **length)
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == []
    for finished in (loader, resumed):
        finished.sampler.set_epoch(1)
        with pytest.raises(ValueError, match="give steps_per_epoch"):
            iter(finished)


def test_steps_per_epoch_resume_on_other_ranks_in_the_same_place_of_the_epoch(hundred):
    order, loader = flat(shuffled(hundred, epochs=3)), shuffled(hundred, steps_per_epoch=10)
    loader.set_epoch(2)
    assert flat(itertools.islice(loader, 4)) == order[80:96]
    ranks = [shuffled(hundred, steps_per_epoch=5, rank=rank, world_size=2) for rank in range(2)]
    for resumed in ranks:
        resumed.load_state_dict(loader.state_dict())
        assert (resumed.epoch, len(resumed)) == (2, 5)
    assert [flat(ranks[0]), flat(ranks[0])] == [order[96:120:2], order[120:160:2]]


def test_an_epoch_that_is_set_before_the_ranks_are_known_counts_their_steps(hundred, read, monkeypatch):
    early, known = (
        shuffled(read(hundred), steps_per_epoch=3),
        shuffled(read(hundred), steps_per_epoch=3, rank=1, world_size=2),
    )
    early.set_epoch(2)
    known.set_epoch(2)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert early.state_dict() == known.state_dict() and known.state_dict()["position"] == 48
    assert flat(pickle.loads(pickle.dumps(early))) == flat(early) == flat(known)


def test_steps_per_epoch_count_from_an_offset_and_exclude_other_lengths(hundred, read):
    loader = shuffled(read(hundred), shuffle=False, steps_per_epoch=5, offset=28)
    assert loader.epoch == 1 and flat(loader) == list(range(28, 40))
    for wrong in ({"steps": 9}, {"epochs": 9}, {"steps_per_epoch": 0}):
        with pytest.raises(ValueError, match="steps_per_epoch"):
            shuffled(read(hundred), **{"steps_per_epoch": 5} | wrong)
    with pytest.raises(ValueError, match="past the end"):
        loader.set_epoch(2**62)


def test_threads_that_make_the_first_read_at_once_get_different_batches(hundred):
    gate, interval = threading.Barrier(4), sys.getswitchinterval()

    def first(loader):
        gate.wait()
        return int(loader.read()["n"][0])

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(100):
                assert sorted(pool.map(first, [shuffled(hundred, shuffle=False)] * 4)) == [0, 4, 8, 12]
    finally:
        sys.setswitchinterval(interval)


def test_a_tuple_of_specs_gives_tuples(photos):
    image = tarfeed.Image(size=8, crop="random", report_crop=True)
    specs = image, tarfeed.Image(size=4, like="0"), tarfeed.Int("cls"), tarfeed.Text("__key__")
    ((large, crops, small, labels, keys, valid),) = tarfeed.Loader(
        photos, specs, batch_size=64, pad_last=True
    )
    assert (large.shape, crops.shape, small.shape) == ((64, 3, 8, 8), (64, 5), (64, 3, 4, 4))
    assert labels[valid].tolist() == list(map(int, keys[:60])) == list(range(60))


def test_an_error_names_the_field_and_not_the_place_in_a_tuple():
    rows = tarfeed.from_rows([{"tokens": [1]}, {"tokens": [1, 2]}])
    with pytest.raises(tarfeed.Error, match='field "tokens"'):
        tarfeed.Loader(rows, (tarfeed.Array("tokens"),), batch_size=2).read()


def test_without_keys_a_batch_has_only_outputs(ten):
    assert list(shuffled(ten, keys=False).read()) == ["n"]
    assert list(tarfeed.Loader(ten, batch_size=2, keys=False).read()) == ["cls"]


def test_attributes_and_short_descriptions(photos):
    data = tarfeed.open(photos)
    loader = shuffled(data, rank=1, world_size=3)
    assert (loader.dataset, loader.batch_size, loader.rank, loader.world_size) == (data, 4, 1, 3)
    assert (
        repr(loader)
        == "<tarfeed.Loader in epoch 0, with batches of 4 from <tarfeed.Dataset of 60 samples in 3 shards>>"
    )
    assert f"'jpg': <{len(data[0]['jpg'])} bytes>, 'cls': b'0'" in repr(data[0])
    assert "'jpg': <an array of uint8[80, 90, 3]>, 'cls': 0" in repr(data.decode()[0])
    copy = pickle.loads(pickle.dumps(data[0]))
    assert type(copy) is dict and copy == data[0]
    assert isinstance(tarfeed.Int("cls"), tarfeed.Spec) and {"Batch", "Sample"} < set(tarfeed.__all__)


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_loader_inside_a_dataloader_is_refused(ten):
    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(loader)

    loader = shuffled(ten)
    with pytest.raises(TypeError, match="no DataLoader around it"):
        list(torch.utils.data.DataLoader(loader, batch_size=None))
    with pytest.raises(RuntimeError, match="2 workers would give all"):
        list(torch.utils.data.DataLoader(Wrapped(), batch_size=None, num_workers=2))
    assert sorted(flat(torch.utils.data.DataLoader(Wrapped(), batch_size=None, num_workers=1))) == list(
        range(10)
    )
