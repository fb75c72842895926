"""Which samples a mix reaches, and when it repeats one."""

import random
from collections import Counter
from functools import partial
from itertools import pairwise

import pytest
import tarfeed
from support import NUMBER, counted, flat, write_numbers
from torch.utils.data import DataLoader


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tarfeed.open(write_numbers(tmp_path_factory.mktemp("numbers"), [500] * 6))


def assert_in_laps(draws, part):
    """No sample of `part` comes again before all have come."""
    draws = [number for number in draws if number in part]
    laps = [draws[at : at + len(part)] for at in range(0, len(draws), len(part))]
    assert laps and all(len(set(lap)) == len(lap) for lap in laps)


@pytest.mark.parametrize("case", range(30))
def test_no_part_of_a_shuffled_mix_repeats_a_sample_before_all_have_come(data, case):
    rng = random.Random(case)
    ends = sorted(rng.sample(range(1, rng.choice([30, 3000])), 4))
    parts = [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    first, second, third, fourth = (data[part.start : part.stop] for part in parts)
    inner = tarfeed.mix([first, second.map(dict)], [rng.uniform(0.1, 1), 1], seed=case)
    middle = rng.choice([tarfeed.concat([third, inner]), tarfeed.mix([inner, third], [2, 1])])
    mixed = tarfeed.mix([middle.rename({"cls": "cls"}), fourth], [1, rng.uniform(0.1, 2)])
    mixed, shuffle = rng.choice([(mixed, "full"), (mixed, "window"), (mixed.select(bool), True)])
    draws = flat(tarfeed.Loader(mixed, NUMBER, batch_size=500, shuffle=shuffle, seed=case, epochs=4))
    for part in parts:
        assert_in_laps(draws, part)


@pytest.mark.parametrize("shuffle", ["full", "window"])
def test_a_shuffled_mix_keeps_its_weights_and_its_order_on_any_ranks(data, shuffle):
    mixed = tarfeed.mix([data[:2500], data[2500:]], [0.7, 0.3])

    def draws(**settings):
        return flat(
            tarfeed.Loader(mixed, NUMBER, **{"batch_size": 60, "shuffle": shuffle, "epochs": 2} | settings)
        )

    whole = draws()
    small = [number for number in whole if number >= 2500]
    assert len(small) == 1800 and all(
        280 < sum(n >= 2500 for n in whole[at : at + 1000]) < 320 for at in (0, 2500)
    )
    assert sorted(small[:500]) != small[:500] != small[500:1000] and draws(seed=1) != whole
    assert draws(rank=1, world_size=3, batch_size=7, offset=999) == whole[1000::3]
    # Stored neighbours are seldom neighbours in the order.
    assert sum(abs(one - other) == 1 for one, other in pairwise(small)) < 100


def test_with_windows_a_rank_of_a_mix_reads_stretches(tmp_path):
    data = tarfeed.from_rows([{"cls": n} for n in range(50_000)])
    mixed = tarfeed.mix([data[:30_000], data[30_000:]], [1, 1])
    own = set(
        flat(tarfeed.Loader(mixed, NUMBER, batch_size=500, shuffle="window", rank=1, world_size=8, steps=6))
    )
    assert sum(number + 1 in own for number in own) > 0.9 * len(own)


def test_a_bad_sample_of_a_shuffled_mix_is_replaced_from_its_own_part(data):
    small = data[2990:].map(lambda sample: None if int(sample["cls"]) % 2 else sample)
    loader = tarfeed.Loader(
        tarfeed.mix([data[:90], small], [1, 1]), NUMBER, batch_size=100, shuffle=True, on_error="replace"
    )
    assert Counter(number >= 2990 and number % 2 == 0 for number in flat(loader)) == {True: 50, False: 50}


def test_a_part_with_a_tiny_weight_is_still_read(data):
    mixed = tarfeed.mix([data[:97], data[97:100], data[100:200]], [1, 1e-9, 0])
    draws = flat(tarfeed.Loader(mixed, NUMBER, batch_size=100, epochs=3))
    assert [number for number in draws if number >= 97] == [97, 98, 99]


@pytest.fixture
def lopsided(data):
    """One epoch of it leaves out 30 samples of the first part."""
    return tarfeed.mix([data[:80], data[80:100]], [1, 1])


def test_what_would_keep_one_epoch_of_a_mix_for_ever_is_refused(lopsided):
    for mixed in (lopsided, lopsided.map(dict), tarfeed.concat([lopsided, lopsided])):
        stream = mixed.select(bool)
        of_indexed = [
            partial(mixed.slice, 0, 99),
            partial(mixed.subsample, 0.9),
            partial(mixed.subset, pytest.fail),
        ]
        for freeze in (*of_indexed, stream.cache, partial(stream.slice, 5)):
            with pytest.raises(ValueError, match="apply that stage to the parts"):
                freeze()
        with pytest.raises(ValueError, match="set_epoch before each epoch"):
            mixed[0]


def test_later_passes_over_a_mix_reach_the_rest(lopsided):
    for mixed in (lopsided, lopsided.cache(), lopsided.select(bool).subsample(1)):
        assert {*counted(mixed), *counted(mixed)} == set(range(100))


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize(
    "workers",
    [
        {},
        {"num_workers": 1},
        {"num_workers": 1, "persistent_workers": True},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
)
def test_set_epoch_reaches_the_workers_of_a_dataloader(lopsided, workers):
    batches, epochs = DataLoader(lopsided, batch_size=None, **workers), []
    for epoch in (0, 1, 0):
        lopsided.set_epoch(epoch)
        epochs.append(counted(batches))
    assert {*epochs[0], *epochs[1]} == set(range(100)) and epochs[0] == epochs[2]
