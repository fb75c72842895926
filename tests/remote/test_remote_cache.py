"""What is fetched is kept in `cache_dir`, within `cache_size`, whoever shares it and however they end."""

import itertools
import os
import random
import subprocess
import sys

import pytest
import tarfeed
from support import command, contents, fed, wait_until, write_blobs
from web_server import sent

READ_FOR_EVER = """
import sys, tarfeed
data = tarfeed.open(sys.argv[1], cache_dir=sys.argv[2])
for batch in tarfeed.Loader(data, batch_size=4, shuffle="full", seed=int(sys.argv[3]), steps=10**9):
    pass
"""


@pytest.fixture
def local(tmp_path):
    folder = write_blobs(tmp_path / "data", 4, 50, 20_000)
    command("index", folder)
    return folder


@pytest.fixture
def url(web, local):
    return f"{web.url}/data/manifest.json"


@pytest.fixture
def kept(tmp_path):
    return tmp_path / "kept"


def fetched_by_a_pass(web, local, url, **options):
    """As a part of the shards' size."""
    data = tarfeed.open(url, **options)
    web.take()
    assert fed(data, shuffle="full") == fed(local, shuffle="full")
    return sent(web.take()) / sum(path.stat().st_size for path in local.glob("*.tar"))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_nothing_is_kept_unless_asked_for(web, local, url, cache):
    assert min(fetched_by_a_pass(web, local, url) for _ in range(2)) > 0.9
    assert os.listdir(cache.parent) == ["index"]


def test_a_second_run_fetches_no_samples(web, local, url, kept):
    assert fetched_by_a_pass(web, local, url, cache_dir=kept) > 0.9
    assert fetched_by_a_pass(web, local, url, cache_dir=kept) < 0.03


def test_data_that_does_not_fit_keeps_a_part(web, local, kept):
    url = f"{web.url}/data/part-{{0000..0003}}.tar"
    limit = int((local / "part-0000.tar").stat().st_size * 2.5)
    data = tarfeed.open(url, cache_dir=kept, cache_size=limit)
    for share in (1, 0.5, 0.5):
        web.take()
        assert contents(data) == contents(tarfeed.open(local))
        assert sent(web.take()) / (limit * 4 / 2.5) == pytest.approx(share, abs=0.1)
        assert size_of(kept) <= limit


def test_new_data_pushes_out_old(web, local, url, kept):
    (kept / "mine.txt").parent.mkdir()
    (kept / "mine.txt").touch()
    options = {"cache_dir": kept, "cache_size": int(size_of(local) * 1.2)}
    fetched_by_a_pass(web, local, url, **options)
    write_blobs(local, 4, 50, 20_000, seed=1)
    command("index", local)
    assert fetched_by_a_pass(web, local, url, **options) > 0.9
    assert fetched_by_a_pass(web, local, url, **options) < 0.03
    assert size_of(kept) <= options["cache_size"] and (kept / "mine.txt").exists()


def test_a_damaged_copy_is_fetched_again(web, local, url, kept):
    fetched_by_a_pass(web, local, url, cache_dir=kept)
    (first, second, *others), draws = sorted(kept.glob("*.fetched")), random.Random(0)
    os.truncate(first, 5000)
    second.unlink()
    for path, _ in itertools.product(others, range(20)):
        with path.open("r+b") as file:
            file.seek(draws.randrange(path.stat().st_size - 8))
            file.write(bytes(8))
    assert fetched_by_a_pass(web, local, url, cache_dir=kept) > 0.5
    assert fetched_by_a_pass(web, local, url, cache_dir=kept) < 0.03


def test_processes_share_it_and_may_be_killed(web, local, url, kept):
    children = [
        subprocess.Popen([sys.executable, "-c", READ_FOR_EVER, url, kept, str(seed)]) for seed in range(3)
    ]
    try:
        wait_until(lambda: any(path.stat().st_blocks > 8 for path in kept.glob("*.fetched")))
        children[0].kill()
        fetched_by_a_pass(web, local, url, cache_dir=kept)
        assert [child.poll() for child in children[1:]] == [None, None]
    finally:
        for child in children:
            child.kill()
            child.wait()
    assert fetched_by_a_pass(web, local, url, cache_dir=kept) < 0.03
    assert len(list(kept.glob("*.fetched"))) == 4


def test_a_cache_that_cannot_be_written_is_one_warning(web, local, url, kept, caplog):
    kept.touch()
    assert fetched_by_a_pass(web, local, url, cache_dir=kept) > 0.9
    assert [("cache is not keeping" in message) for message in caplog.messages] == [True]


def test_a_cache_too_small_for_one_shard_is_one_warning(web, local, url, kept, caplog):
    assert fetched_by_a_pass(web, local, url, cache_dir=kept, cache_size=1000) > 0.9
    assert caplog.text.count("cache_size is 1000") == 1


def test_datasets_that_open_shards_in_turn_keep_to_the_limit_together(web, tmp_path, kept):
    command("index", write_blobs(tmp_path / "many", 40, 1, 100))
    both = [
        tarfeed.open(f"{web.url}/many/manifest.json", cache_dir=kept, cache_size=110_000) for _ in range(2)
    ]
    assert [int(both[n % 2][n]["cls"]) for n in range(40)] == list(range(40))
    assert 90_000 < size_of(kept) <= 110_000
