"""Functions in worker processes."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tarfeed
from pictures import batch_of, rows, views
from PIL import ImageOps
from support import NUMBER, flat, output_of, photo, run, wait_until


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def with_pid(data):
    return data.map(lambda sample: {"cls": os.getpid()}, parallel="processes")


def test_a_stock_transform_gives_the_same_pixels_for_any_threads_and_ranks_and_after_a_resume(photos):
    def stock(picture):
        import torchvision

        picture = torchvision.transforms.ColorJitter(0.5, 0.5)(picture)
        return picture.rotate(random.uniform(0, 90), translate=tuple(np.random.randint(0, 9, 2)))

    def loader(**settings):
        return tarfeed.Loader(
            photos, {"x": tarfeed.Image(size=16, augment=[stock], views=2)}, shuffle=True, **settings
        )

    def by_key(batches):
        return {
            key: x.tobytes() for batch in batches for key, x in zip(batch["__key__"], batch["x"], strict=True)
        }

    with (
        loader(batch_size=20, threads=1) as whole,
        loader(batch_size=3, threads=2, rank=1, world_size=2) as rank,
    ):
        start, state = whole.read(), whole.state_dict()
        rest = by_key(whole)
        rank.load_state_dict(state)
        resumed = by_key(rank)
        assert len(resumed) == 20 and resumed.items() <= rest.items()
        assert (start["x"][:, 0] != start["x"][:, 1]).any((1, 2, 3)).all()
        assert not set(by_key(whole).values()) & set(rest.values())


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_functions_and_native_steps_take_turns(mode):
    picture, steps = photo().convert(mode), [tarfeed.augment.RandomSolarize(99, 1), ImageOps.equalize]
    got = views(
        picture, [*steps, tarfeed.augment.RandomVerticalFlip(1)], mode="rgb" if mode == "RGB" else "gray"
    )
    assert (got.squeeze() == ImageOps.flip(ImageOps.equalize(ImageOps.solarize(picture, 99)))).all()


def test_map_in_processes_is_seeded_for_each_sample_and_epoch(ten):
    def draw(sample):
        return {
            "cls": int(sample["cls"]),
            "draws": np.array([random.random(), np.random.rand()]),
            "big": bytes(3 << 20),
        }

    data = tarfeed.open(ten).map(draw, parallel="processes")
    fields = NUMBER | {"draws": tarfeed.Array("draws"), "big": tarfeed.Bytes("big")}
    with tarfeed.Loader(data, fields, batch_size=10, threads=3) as loader:
        (first,), (second,) = loader, loader
    assert flat([first]) == list(range(10)) and len(first["big"][0]) == 3 << 20
    assert len(np.unique([first["draws"], second["draws"]])) == 40
    assert (batch_of(data, fields, threads=1)["draws"] == first["draws"]).all()
    assert data[3]["cls"] == 3


def test_generators_that_a_function_holds_are_seeded_too(ten):
    draws = [
        random.Random(0).random,
        random.random,
        np.random.default_rng(0).random,
        np.random.RandomState(0).rand,
    ]
    data = tarfeed.open(ten).map(lambda _: {"draws": [draw() for draw in draws]}, parallel="processes")
    one, three = (batch_of(data, {"x": tarfeed.Array("draws")}, threads=threads)["x"] for threads in (1, 3))
    assert (one == three).all() and len(np.unique(one)) == 40


def test_a_running_process_learns_of_new_import_paths(ten, tmp_path, monkeypatch):
    first = with_pid(tarfeed.open(ten))
    pid = first[0]["cls"]
    (tmp_path / "added_later.py").write_text("import os\ndef pid(_): return os.getpid()")
    monkeypatch.syspath_prepend(tmp_path)
    assert tarfeed.open(ten).map(__import__("added_later").pid, parallel="processes")[0] == pid


def test_a_script_needs_no_main_guard_and_may_print(tmp_path, ten):
    (tmp_path / "beside.py").write_text("def double(n): return 2 * int(n)")
    (tmp_path / "train.py").write_text(
        "import sys, tarfeed, beside\n"
        "class Box(int): pass\n"
        "def change(sample):\n"
        "    print('called')\n"
        "    return {'n': Box(beside.double(sample['cls']))}\n"
        "got = [sample['n'] for sample in tarfeed.open(sys.argv[1]).map(change, parallel='processes')]\n"
        "print(sum(got), type(got[0]) is Box)"
    )
    output = output_of(run(sys.executable, tmp_path / "train.py", ten))
    assert output.count("called") == 10 and output.endswith("90 True\n")


def test_an_exception_makes_a_bad_sample_and_shows_where_it_was_raised(ten):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def picky(sample):
        if sample["cls"] == b"3":
            raise KeyError("three")
        if sample["cls"] == b"5":
            raise Odd("fi", "ve")
        return sample

    data = tarfeed.open(ten).map(picky, parallel="processes")
    with pytest.raises(tarfeed.Error, match=r'sample "3".*KeyError') as caught:
        batch_of(data, NUMBER)
    assert "in picky" in str(caught.value.__cause__.__cause__)
    with pytest.raises(tarfeed.Error, match=r"Odd.*five"):
        data[5]
    assert flat([batch_of(data, NUMBER, on_error="skip")]) == [0, 1, 2, 4, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (np.asarray, "asarray in augment returned a ndarray"),
        (lambda picture: picture.resize((3, 3)), r"into RGB and \(3, 3\); keep its mode and size"),
        (lambda picture: 1 / 0, "augment's function raised ZeroDivisionError"),
    ],
)
def test_a_wrong_result_in_augment_is_named(function, words):
    with pytest.raises(tarfeed.Error, match=words):
        views(photo(), [function])


def test_what_cannot_be_sent_is_refused_at_once(ten):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to a worker process"):
        tarfeed.Image(size=8, augment=[lambda picture: lock and picture])
    with pytest.raises(ValueError, match="only map"):
        tarfeed.open(ten).select(bool, parallel="processes")


def test_a_process_that_dies_is_an_error_that_is_not_skipped(ten):
    def die(_):
        if os.fork() == 0:
            time.sleep(2)  # This keeps the socket open.
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(tarfeed.Error, match=r'sample "0".*worker process.*has died \(signal: 9'):
        batch_of(rows(photo()), {"x": tarfeed.Image(size=8, augment=[die])}, on_error="skip")
    with pytest.raises(tarfeed.Error, match=r'sample "0".*has died \(exit status: 7'):
        batch_of(
            tarfeed.open(ten)[:1].map(lambda _: os._exit(7), parallel="processes"), NUMBER, on_error="skip"
        )


def test_a_loader_goes_on_after_its_process_was_killed(ten):
    with tarfeed.Loader(with_pid(tarfeed.open(ten)), NUMBER, batch_size=1, threads=1, prefetch=1) as loader:
        (pid,) = flat([loader.read()])
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(tarfeed.Error, match="has died"):
            loader.read(), loader.read()
        assert flat([loader.read()]) != [pid]


def test_no_process_outlives_its_loader_even_in_the_middle_of_a_call(ten, tmp_path):
    def stall(sample):
        if sample["cls"] != b"0":
            (tmp_path / f"{os.getpid()}.pid").touch()
            time.sleep(1000)
        return sample

    loader = tarfeed.Loader(
        tarfeed.open(ten).map(stall, parallel="processes"), NUMBER, batch_size=1, threads=2
    )
    loader.read()
    wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
    loader.close()
    assert not any(is_running(path.stem) for path in tmp_path.glob("*.pid"))

    loader = tarfeed.Loader(with_pid(tarfeed.open(ten)), NUMBER, batch_size=10)
    pids = flat(loader)
    del loader
    wait_until(lambda: not any(map(is_running, pids)))


def test_no_process_outlives_a_killed_parent(ten):
    code = (
        "import os, sys, time, tarfeed\n"
        "data = tarfeed.open(sys.argv[1]).map(lambda _: print(os.getpid()) or time.sleep(1000), parallel='processes')\n"
        "tarfeed.Loader(data, batch_size=1, threads=1).read()"
    )
    with subprocess.Popen([sys.executable, "-c", code, ten], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
    wait_until(lambda: not is_running(pid))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_its_own_process_and_leaves_its_parents(ten):
    data = with_pid(tarfeed.open(ten))
    pid = data[0]["cls"]
    if (child := os.fork()) == 0:
        os._exit(data[0]["cls"] == pid)
    assert os.waitpid(child, 0)[1] == 0 and data[1]["cls"] == pid
