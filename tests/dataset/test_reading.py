"""`read`, its async forms, and the progress bar."""

import asyncio
import io
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tarfeed
from support import NUMBER, flat, numbers

SLOW = {"image": tarfeed.Image(size=700, interpolation="lanczos"), **NUMBER}


def test_read_takes_any_size_and_marks_each_end(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=4)
    assert numbers(loader.read(n) for n in (1, None, 2, 9)) == [[0], [1, 2, 3, 4], [5, 6], [7, 8, 9]]
    assert loader.read() is None and numbers([loader.read(3)]) == [[0, 1, 2]]
    assert flat(loader) == list(range(3, 10))
    with pytest.raises(ValueError, match="batch_size is 0"):
        loader.read(0)


def test_reads_on_several_ranks_span_epochs_and_end_for_good(ten):
    ranks = [
        tarfeed.Loader(ten, NUMBER, batch_size=1, epochs=2, offset=7, rank=r, world_size=2) for r in (0, 1)
    ]
    steps = [numbers(loader.read(n) for loader in ranks) for n in (2, 4, 4)]
    assert steps == [[[8, 0], [7, 9]], [[2, 4, 6], [1, 3, 5, 7]], [[8], [9]]]
    assert [loader.read(2) for loader in ranks * 2] == [None] * 4


def test_threads_that_share_a_loader_get_each_sample_once(photos):
    loader = tarfeed.Loader(photos, SLOW, batch_size=1, epochs=1)
    with ThreadPoolExecutor(3) as pool:
        parts = pool.map(lambda n: flat(iter(lambda: loader.read(n), None)), [2, 2, 5])
    assert sorted(itertools.chain(*parts)) == list(range(60))


def test_async_reading_lets_other_tasks_run(photos):
    async def main():
        loader, turns = tarfeed.Loader(photos, SLOW, batch_size=30, threads=1), 0
        reading = asyncio.create_task(loader.read_async(20))
        while not reading.done():
            turns += 1
            await asyncio.sleep(0)
        return turns, numbers([reading.result(), *[batch async for batch in loader]])

    turns, batches = asyncio.run(main())
    assert turns > 10 and batches == [list(range(20)), list(range(20, 50)), list(range(50, 60))]


def test_a_cancelled_read_consumes_nothing(photos):
    async def main():
        loader, batches, cancelled = tarfeed.Loader(photos, SLOW, batch_size=3, epochs=1), [], 0
        for delay in itertools.cycle([0, 0, 0.001, 0.003, 0.01, 0.1]):
            reading = asyncio.create_task(loader.read_async())
            await asyncio.sleep(delay)
            if reading.cancel():
                cancelled += 1
            elif reading.result() is None:
                return cancelled, flat(batches)
            else:
                batches.append(reading.result())

    cancelled, seen = asyncio.run(main())
    assert cancelled > 0 and seen == list(range(60))


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def test_in_a_log_the_bar_is_whole_lines_from_the_resumed_position(ten, capsys):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=2, progress=True)
    loader.load_state_dict(loader.state_dict() | {"position": 14})
    list(loader)
    while loader.read():
        pass
    lines = [line.split(",")[0] for line in capsys.readouterr().err.split("\n")]
    full = "=" * 20
    assert lines == [
        f"epoch 1 [{'=' * 8:20}] 2/5",
        f"epoch 1 [{full}] 5/5",
        f"epoch 2 [{'':20}] 0/5",
        f"epoch 2 [{full}] 5/5",
        "",
    ]


@pytest.mark.parametrize("screen", [Terminal, Notebook])
def test_on_a_screen_the_bar_redraws_one_line_that_fits(ten, monkeypatch, screen):
    monkeypatch.setattr(sys, "stderr", screen())
    monkeypatch.setenv("COLUMNS", "40")
    with tarfeed.Loader(ten, NUMBER, batch_size=2, steps=8, progress=True) as loader:
        list(itertools.islice(loader, 3))
    before, *drawings = sys.stderr.getvalue().split("\r")
    assert before == "" and "] 0/8" in drawings[0] and "] 3/8" in drawings[-1]
    assert "".join(drawings).count("\n") == 1 and max(len(line.rstrip("\n")) for line in drawings) < 40


def test_only_rank_zero_shows_a_bar(ten, capsys):
    list(tarfeed.Loader(ten, NUMBER, batch_size=2, progress=True, rank=1, world_size=2))
    assert capsys.readouterr().err == ""


def test_readers_that_share_an_iterator_all_stop_at_its_end(photos):
    loader = tarfeed.Loader(photos, SLOW, batch_size=10)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(itertools.chain(*pool.map(flat, [iter(loader)] * 3))) == list(range(60))

    async def drain(batches):
        return flat([batch async for batch in batches])

    async def main():
        return await asyncio.gather(*map(drain, [aiter(loader)] * 3))

    assert sorted(itertools.chain(*asyncio.run(main()))) == list(range(60)) and loader.epoch == 2


def test_async_reads_are_served_in_turn_and_a_plain_one_may_cut_in(photos):
    async def main():
        loader = tarfeed.Loader(photos, SLOW, batch_size=1, threads=1)
        reads = asyncio.gather(loader.read_async(20), loader.read_async(21))
        for _ in range(3):
            await asyncio.sleep(0)
        return numbers([loader.read(2), *await reads])

    assert asyncio.run(main()) == [[0, 1], list(range(2, 22)), list(range(22, 43))]


def test_a_read_is_refused_only_for_its_own_step(ten):
    loader = tarfeed.Loader(ten, NUMBER, batch_size=3, rank=0, world_size=3)
    assert numbers([loader.read(1), loader.read(1)]) == [[0], [3]]
    with pytest.raises(ValueError, match="drop_last"):
        loader.read(1)
    assert numbers([loader.read(2)]) == [[6, 9]]


def test_ctrl_c_while_the_bar_draws_loses_no_batch(ten, monkeypatch):
    class Interrupting(io.StringIO):
        def write(self, text):
            if "5/5" in text:
                monkeypatch.undo()
                raise KeyboardInterrupt

    batches = iter(tarfeed.Loader(ten, NUMBER, batch_size=2, progress=True))
    monkeypatch.setattr(sys, "stderr", Interrupting())
    with pytest.raises(KeyboardInterrupt):
        list(batches)
    assert numbers(batches) == [[8, 9]]
