"""Pipes, and how a stream is dealt, shuffled and resumed."""

import gzip
import json
import os
import pickle
import random
import signal
import threading
from itertools import islice
from pathlib import Path

import pytest
import tarfeed
from support import (
    NUMBER,
    counted,
    flat,
    numbers,
    output_of,
    run_python,
    tar_bytes,
    wait_until,
    write_numbers,
    write_tar,
)
from torch.utils.data import DataLoader


@pytest.fixture
def forty(tmp_path):
    return write_numbers(tmp_path / "forty", [7, 13, 9, 11])


def loader(data, **options):
    data = data if isinstance(data, tarfeed.Dataset) else tarfeed.stream(data)
    return tarfeed.Loader(data, NUMBER, **{"batch_size": 4} | options)


def test_commands_are_expanded_and_run_for_each_pass(forty):
    data = tarfeed.stream(f"pipe:gzip -c {forty}/part-{{0000..0003}}.tar")
    assert counted(data) == counted(data) == counted(pickle.loads(pickle.dumps(data))) == list(range(40))
    assert next(iter(data))["__url__"] == "pipe:gzip#0"
    quoted = (
        f"pipe:true '{{\"a\":1,\"b::c\":2}}' ${{HOME:-x,y}}; {{ cat '{forty}/part-'{{0000..0003}}.tar; }}"
    )
    assert counted(tarfeed.stream(quoted)) == list(range(40))
    with pytest.raises(TypeError, match="a stream has no length"):
        len(data)
    with pytest.raises(ValueError, match="read them with `stream`"):
        tarfeed.open("pipe:true")


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("command", "words", "before"),
    [
        ("exit 7", "exit code 7", 0),
        ("no-such-program-here", "exit code 127", 0),
        ("cat SHARD; exit 3", "exit code 3", 7),
        ("head -c 3300 SHARD; exit 18", "exit code 18", 3),
        ("gzip -c SHARD | head -c 12; exit 4", "exit code 4", 0),
        ("printf '<html>%9999s'; exit 22", "exit code 22", 0),
        ("(cat SHARD; exit 18) | cat", "exit code 18", 7),
        ("cat SHARD.gone; cat SHARD", "exit code 1", 0),
        ("yes | head -c 0", "stopped reading", 0),
        ("kill -9 $$", "signal 9", 0),
    ],
)
def test_a_failed_command_is_an_error_with_its_exit_code(forty, command, words, before, on_error):
    got = []
    with pytest.raises(tarfeed.Error, match=words):
        got.extend(
            tarfeed.stream(
                "pipe:" + command.replace("SHARD", str(forty / "part-0000.tar")), on_error=on_error
            )
        )
    assert counted(got) == list(range(before))


def test_a_listed_file_is_never_run_as_a_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tar(tmp_path / "pipe:touch ran #.tar", [("1.cls", b"")])
    data = tarfeed.stream("*.tar")
    copy = pickle.dumps(data)
    assert counted(data) == [1]
    (tmp_path / "pipe:touch ran #.tar").unlink()
    with pytest.raises(FileNotFoundError):
        list(pickle.loads(copy))
    assert not (tmp_path / "ran").exists()


def test_a_stalled_command_holds_back_no_sample_and_ends_with_its_reader(forty, tmp_path):
    source = f"pipe:cat {forty}/part-0000.tar; sleep 1000 & echo $! > {tmp_path}/pid; wait"
    for take in (
        lambda: counted(islice(tarfeed.stream(source), 7)),
        lambda: flat(islice(loader(source, batch_size=1), 6)),
    ):
        assert take()[:6] == list(range(6))
    batches = iter(loader(source))
    (tmp_path / "pid").write_text("")
    next(batches)
    wait_until(lambda: (tmp_path / "pid").read_text())
    status = Path("/proc", (tmp_path / "pid").read_text().strip(), "status")
    del batches
    wait_until(lambda: not status.exists() or "zombie" in status.read_text())


@pytest.mark.parametrize("wrap", [iter, lambda data: iter(loader(data))])
def test_ctrl_c_ends_a_wait_for_a_pipe_and_the_iterator_goes_on(tmp_path, wrap):
    os.mkfifo(fifo := tmp_path / "fifo")
    samples = wrap(tarfeed.stream(fifo))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        next(samples)
    fifo.write_bytes(tar_bytes([("5.cls", b"5")]))
    assert next(samples)["__key__"] in ("5", ["5"])


def test_standard_input_allows_a_peek_and_one_pass(forty):
    code = """
        loader = tarfeed.Loader(tarfeed.stream("-"), {"n": tarfeed.Int("cls")}, batch_size=2, prefetch=2)
        next(iter(loader))
        print([n for batch in loader for n in batch["n"].tolist()])
        list(loader)
    """
    (forty / "x").write_bytes(gzip.compress((forty / "part-0001.tar").read_bytes()))
    with (forty / "x").open() as file:
        done = run_python(code, stdin=file)
    assert json.loads(done.stdout) == list(range(7, 20)) and "can be read only once" in done.stderr


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("world_size", [1, 3, 4, 6])
def test_ranks_get_whole_shards_or_else_samples(forty, world_size, shuffle):
    shares = [
        list(loader(forty, rank=rank, world_size=world_size, shuffle=shuffle, uneven=True))
        for rank in range(world_size)
    ]
    assert sorted(n for share in shares for n in flat(share)) == list(range(40))
    if world_size == 4:
        assert sorted(len(flat(share)) for share in shares) == [7, 9, 11, 13]
    if world_size == 6 and not shuffle:
        assert list(map(flat, shares)) == [list(range(rank, 40, 6)) for rank in range(6)]


def test_steps_make_the_ranks_even(forty, caplog):
    loaders = [loader(forty, rank=rank, world_size=4, steps=9) for rank in range(4)]
    assert [[len(batch["n"]) for batch in each] for each in loaders] == [[4] * 9] * 4 and len(loaders[0]) == 9
    assert all(each.state_dict() == loaders[0].state_dict() for each in loaders) and not caplog.text
    assert flat(loader(forty, rank=0, world_size=4, steps=3)) == [*range(7), *range(5)]


def test_a_shuffle_repeats_with_the_seed_and_changes_with_the_epoch(forty):
    def epochs(**options):
        each = loader(forty, shuffle=True, **options)
        return [flat(each), flat(each), each.epoch]

    first, second, epoch = epochs()
    assert first != second and sorted(first) == sorted(second) == list(range(40)) and epoch == 2
    assert epochs(threads=3, batch_size=7) == [first, second, 2] != epochs(seed=1)
    assert flat(loader(forty, shuffle=True, epochs=2)) == first + second
    with pytest.raises(ValueError, match="set shuffle to True"):
        loader(forty, shuffle="full")


def test_tails_offsets_and_reads(ten, capsys):
    assert numbers(loader(ten, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    last = list(loader(ten, pad_last=True, progress=True))[-1]
    assert last["n"].tolist() == [8, 9, 8, 9] and last["__valid__"].tolist() == [True, True, False, False]
    assert "epoch 0 step 3" in capsys.readouterr().err
    assert flat(loader(ten, offset=7)) == [7, 8, 9] and flat(loader(ten, offset=13, epochs=2)) == list(
        range(3, 10)
    )
    reader = loader(ten)
    assert numbers(map(reader.read, [3, 3, 1, 5])) == [[0, 1, 2], [3, 4, 5], [6], [7, 8, 9]]
    assert (reader.epoch, reader.read(), reader.read(2)["n"].tolist()) == (1, None, [0, 1])
    for options, words in [
        ({"batch_size": 11, "drop_last": True}, "leaves nothing"),
        ({"offset": 11}, "offset is past"),
    ]:
        with pytest.raises(ValueError, match=words):
            list(loader(ten, **options))
    with pytest.raises(tarfeed.Error, match="no samples for rank 0"):
        list(loader(tarfeed.stream(ten).select(lambda _: False), steps=5))
    with pytest.raises(TypeError, match="no length"):
        len(reader)


def test_a_resumed_stream_goes_on_as_an_unbroken_one(forty):
    sources = [
        lambda: tarfeed.stream(forty),
        lambda: tarfeed.stream(forty).select(lambda sample: int(sample["cls"]) % 3).shuffle(5),
        lambda: tarfeed.stream(forty).slice(3, 30).cache(),
        lambda: tarfeed.mix([tarfeed.stream(forty), tarfeed.open(forty)[:9]], [2, 1]),
    ]
    for seed in range(60):
        draws = random.Random(seed)
        source, world_size = draws.choice(sources), draws.choice([1, 1, 2, 5])
        options = {
            "batch_size": draws.randint(1, 3),
            "shuffle": draws.random() < 0.7,
            "world_size": world_size,
            "uneven": True,
        }
        options |= {"rank": draws.randrange(world_size), "threads": draws.randint(1, 3)}
        options |= draws.choice([{}, {"steps": 30}, {"epochs": 3}, {"steps_per_epoch": 11}]) | draws.choice(
            [{}, {"drop_last": True}, {"pad_last": True}]
        )

        def rest(each):
            """What a training loop would see, up to the end of epoch 2."""
            passes = 1 if options.keys() & {"steps", "epochs"} else 3 - each.epoch  # noqa: B023
            return (batch["n"].tolist() for _ in range(passes) for batch in each)

        whole, first, second = (
            list(rest(loader(source(), **options))),
            loader(source(), **options),
            loader(source(), **options),
        )
        batches = rest(first)
        before = list(islice(batches, draws.randint(0, len(whole))))
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert before + list(rest(second)) == whole, seed


def test_a_streams_state_fits_only_the_same_layout(forty, monkeypatch):
    first = loader(forty, rank=1, world_size=2, steps=5)
    first.read()
    for other, words in [
        (loader(forty, rank=0, world_size=3, steps=5), "world size is 2 there and 3 here"),
        (loader(forty, rank=0, world_size=2, steps=5, batch_size=2), "batch size is 4 there and 2 here"),
        (loader(tarfeed.open(forty)), "a stream there and indexed here"),
    ]:
        with pytest.raises(ValueError, match=words):
            other.load_state_dict(first.state_dict())
    early, alone = loader(forty, steps=5), loader(forty, steps=5)
    for each in (early, alone):
        each.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="world size is 2 there and 1 here"):
        alone.read()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert numbers(pickle.loads(pickle.dumps(early))) == numbers(early) == numbers(first)


def test_a_failed_step_is_tried_again(ten, tmp_path):
    each = loader(
        f"pipe:cat {ten}/part-0000.tar; test -e {tmp_path}/mended && cat {ten}/part-0002.tar", batch_size=3
    )
    batches = iter(each)
    assert next(batches)["n"].tolist() == [0, 1, 2]
    with pytest.raises(tarfeed.Error, match="exit code 1"):
        next(batches)
    (tmp_path / "mended").touch()
    assert flat(batches) == list(range(3, 10))


def test_bad_samples_of_a_stream_keep_their_places(tmp_path):
    path = write_tar(
        tmp_path / "x.tar", [(f"{n}.cls", b"?" if n % 10 == 0 else b"%d" % n) for n in range(100)]
    )
    for data in (tarfeed.stream(path), tarfeed.stream(path).decode().select(lambda _: True)):
        assert numbers(loader(data, batch_size=5, on_error="skip"))[:3] == [
            [1, 2, 3, 4],
            [5, 6, 7, 8, 9],
            [11, 12, 13, 14],
        ]
        replaced = flat(loader(data, batch_size=1, on_error="replace"))
        assert replaced == flat(loader(data, batch_size=17, on_error="replace")) and len(replaced) == 100
        assert all(got == n if n % 10 else got % 10 and abs(got - n) <= 32 for n, got in enumerate(replaced))


def test_crops_of_a_stream_do_not_depend_on_the_ranks(photos):
    def crops(**options):
        fields = {"x": tarfeed.Image(size=8, crop="random", report_crop=True)}
        batches = tarfeed.Loader(
            tarfeed.stream(photos), fields, batch_size=7, shuffle=True, uneven=True, **options
        )
        return {
            key: crop.tolist()
            for batch in batches
            for key, crop in zip(batch["__key__"], batch["x_crop"], strict=True)
        }

    assert crops() == crops(rank=0, world_size=2) | crops(rank=1, world_size=2) != crops(seed=1)


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("shards", [1, 4])
def test_dataloader_workers_and_ranks_share_a_stream(tmp_path, shards, monkeypatch):
    data, seen = (
        tarfeed.stream(write_numbers(tmp_path, [40 // shards] * shards)).shuffle(9).split_by_rank(),
        [],
    )
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        batches = DataLoader(data, batch_size=None, num_workers=2, multiprocessing_context="fork")
        first, second = counted(batches), counted(batches)
        assert sorted(first) == sorted(second) and first != second
        seen += first
    assert sorted(seen) == list(range(40))


def test_datasets_work_in_spawned_workers_of_a_torch_that_came_later(forty):
    code = """
        both = [read(sys.argv[1]).decode().rename({"n": "cls"}) for read in (tarfeed.stream, tarfeed.open)]
        from torch.utils.data import DataLoader
        for data, workers in zip(both, (2, 1)):
            batches = DataLoader(data, batch_size=3, num_workers=workers, multiprocessing_context="spawn")
            print(sorted(n for batch in batches for n in batch["n"].tolist()) == list(range(40)))
    """
    assert output_of(run_python(code, forty)) == "True\nTrue\n"


def test_substitutes_are_the_same_after_resuming_in_a_later_epoch(tmp_path):
    path = write_tar(tmp_path / "x.tar", [(f"{n}.cls", b"%d" % n if n % 4 else b"?") for n in range(21)])
    first, second, whole = (loader(path, batch_size=1, epochs=3, on_error="replace") for _ in range(3))
    before = flat(islice(first, 22))
    second.load_state_dict(first.state_dict())
    assert before + flat(second) == flat(whole)


@pytest.mark.parametrize("lengths", [{}, {"epochs": 2}, {"epochs": 1, "steps": 99}])
@pytest.mark.parametrize("start", [iter, tarfeed.Loader.read])
def test_ranks_that_could_end_at_different_steps_are_refused(forty, lengths, start):
    for rank in range(2):
        with pytest.raises(ValueError, match=r"set steps_per_epoch.*uneven=True"):
            start(loader(forty, rank=rank, world_size=2, **lengths))


def test_a_rank_that_draws_a_damaged_shard_goes_on_to_another(ten):
    (ten / "part-0001.tar").write_text("<html>")
    for rank in range(3):
        assert (
            len(
                flat(
                    loader(
                        tarfeed.stream(ten, on_error="skip"), rank=rank, world_size=3, shuffle=True, steps=20
                    )
                )
            )
            == 80
        )


def test_a_tiny_part_of_a_mix_has_its_weight_on_every_rank(forty):
    data = tarfeed.mix([tarfeed.stream(forty), tarfeed.from_rows([{"cls": -1}])], [1, 1])
    assert all(
        70 < flat(loader(data, rank=rank, world_size=4, steps=50)).count(-1) < 130 for rank in range(4)
    )


def test_a_command_that_prompts_on_the_terminal_is_an_error():
    code = """
        import os, pty
        sys.stdout = open(os.dup(1), "w", closefd=False)
        child, terminal = pty.fork()
        try:
            os.waitpid(child, 0) if child else list(tarfeed.stream("pipe:read password < /dev/tty"))
        except tarfeed.Error as error:
            print(error, flush=True)
    """
    assert "waiting for input from the terminal" in output_of(run_python(code))


def test_setting_the_epoch_does_not_undo_a_resume_that_has_yet_to_be_replayed(forty):
    first, second = (loader(forty, shuffle=True, steps=30, rank=0, world_size=2) for _ in range(2))
    [first.read() for _ in range(13)]
    second.load_state_dict(first.state_dict())
    second.set_epoch(first.epoch)
    with pytest.raises(ValueError, match="past the end"):
        second.set_epoch(2**62)
    assert first.epoch >= 2 and flat(second) == flat(first)


def test_a_buffer_that_is_bounded_by_bytes_does_not_depend_on_what_is_cached(tmp_path):
    large = bytes(1 << 20)
    write_tar(tmp_path / "x.tar", [(f"{n}.bin", large) for n in range(10)])
    data = tarfeed.concat(
        [tarfeed.open(tmp_path).map(lambda sample: {"cls": int(sample["__key__"])}).cache()] * 40
    )
    data = data.select(bool).slice(0)
    assert flat(loader(data, shuffle=True)) == flat(loader(data, shuffle=True))
