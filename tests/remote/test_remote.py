"""Shards on a web server give what they give on a disk, by few requests."""

import gzip
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import tarfeed
import torch
from mounts import expected_tree, read_tree
from support import (
    NUMBER,
    TARFEED,
    command,
    contents,
    counted,
    fed,
    flat,
    run,
    tar_bytes,
    write_blobs,
    write_numbers,
)
from web_server import WebServer, sent


@pytest.fixture
def local(tmp_path):
    """Copied with its indexes after `tarfeed index`, as data reaches a server."""
    folder = write_blobs(tmp_path / "data", 4, 100, 3000)
    command("index", folder)
    return folder


@pytest.fixture
def url(web, local):
    return f"{web.url}/data/part-{{0000..0003}}.tar"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*.tar"))


def test_samples_equal_the_local_ones(web, local, url, read):
    samples = list(read(url))
    assert contents(samples) == contents(tarfeed.open(local))
    assert samples[-1]["__url__"] == f"{web.url}/data/part-0003.tar"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"shuffle": "full"},
        {"shuffle": "window", "epochs": 3},
        {"shuffle": "full", "rank": 2, "world_size": 3, "epochs": 2, "drop_last": True},
        {"shuffle": "window", "rank": 1, "world_size": 7, "pad_last": True},
        {"shuffle": "full", "steps": 40, "offset": 123},
    ],
    ids=str,
)
def test_batches_equal_the_local_ones(local, url, settings):
    assert fed(url, **settings) == fed(local, **settings)


def test_epochs_jumps_and_changing_sizes_equal_the_local_ones(local, url):
    def walk(source):
        loader = tarfeed.Loader(
            source, NUMBER, batch_size=9, shuffle="full", rank=1, world_size=2, drop_last=True
        )
        seen = [flat(loader) for _ in range(3)] + [flat(loader.read(n) for n in (1, 30, 2))]
        state = loader.state_dict()
        loader.set_epoch(9)
        seen.append(flat([next(iter(loader))]))
        loader.load_state_dict(state)
        return [*seen, flat(loader)]

    assert walk(url) == walk(local)


def test_stages_over_remote_and_local_parts(local, url):
    def staged(source):
        data = tarfeed.open(source)
        parts = [
            data[::3].cache(),
            data.subsample(0.3).shuffle(50),
            tarfeed.stream(source),
            tarfeed.open(local),
        ]
        return tarfeed.mix([*parts, data.select(lambda sample: int(sample["cls"]) % 2)], [1, 1, 1, 1, 1])

    assert fed(staged(url), shuffle=True, epochs=2) == fed(staged(local), shuffle=True, epochs=2)


def test_shuffle_picks_windows(local, url):
    assert fed(url, shuffle=True) == fed(local, shuffle="window") != fed(local, shuffle="full")


def test_a_state_moves_between_a_disk_and_a_server(local, url):
    first, second = (
        tarfeed.Loader(it, NUMBER, batch_size=10, shuffle=True) for it in (local, url + "?sig=1")
    )
    first.read()
    second.load_state_dict(first.state_dict())
    assert flat(second) == flat(first)


def test_opening_uses_the_index_beside_a_shard(web, local, url):
    assert len(tarfeed.open(url)) == 400
    assert sent(web.take()) < size_of(local) / 20


def test_a_shard_without_an_index_is_scanned_once(web, local, url):
    for index in local.glob("*.tfi"):
        index.unlink()
    tarfeed.open(url)
    assert sent(web.take()) < size_of(local) * 1.01
    assert counted(tarfeed.open(url)[399:]) == [399]
    assert len(web.take()) == 4 + 1


@pytest.mark.parametrize("spoil", ["stale", "damaged", "a page", "refused"])
def test_an_index_that_does_not_fit_is_passed_over(web, local, url, spoil):
    index = local / "part-0001.tar.tfi"
    if spoil == "refused":
        web.fault = lambda request: 403 if request.path.endswith(".tfi") else None
    elif spoil == "stale":
        shutil.copy(local / "part-0002.tar.tfi", index)
    else:
        index.write_bytes(index.read_bytes()[:-100] if spoil == "damaged" else b"<html>Not here</html>")
    assert contents(tarfeed.open(url)) == contents(tarfeed.stream(local))


def test_neighbours_share_requests_and_nothing_comes_twice(web, local, url):
    data = tarfeed.open(url)
    for shuffle in (False, "window", "full"):
        web.take()
        fed(data, shuffle=shuffle)
        requests = web.take()
        assert len(requests) <= 8 and sent(requests) <= size_of(local)


def test_only_the_members_that_are_needed_are_fetched(web, tmp_path):
    folder = write_blobs(tmp_path / "large", 1, 30, 100_000)
    data = tarfeed.open(f"{web.url}/large/part-0000.tar")
    web.take()
    assert flat(tarfeed.Loader(data, NUMBER, batch_size=8)) == list(range(30))
    assert sent(web.take()) < size_of(folder) / 100
    assert contents([data[7]]) == contents([tarfeed.open(folder)[7]])
    assert len(web.take()) == 1


@pytest.mark.parametrize("size", [200, 20_000])
def test_with_windows_a_rank_fetches_about_its_share(web, tmp_path, size):
    folder = write_blobs(tmp_path / "many", 8, 2500 if size < 1000 else 250, size)
    data = tarfeed.open(f"{web.url}/many/part-{{0000..0007}}.tar")
    for rank in range(4):
        web.take()
        fed(data, shuffle="window", rank=rank, world_size=4)
        assert 0.7 < sent(web.take()) / (size_of(folder) / 4) < 1.3


@pytest.mark.parametrize(
    "make", [lambda data: data, lambda data: data.shuffle(10)], ids=["indexed", "buffered"]
)
def test_resuming_fetches_nothing_from_before(web, local, url, make):
    first = tarfeed.Loader(make(tarfeed.open(local)), NUMBER, batch_size=10)
    for _ in range(38):
        first.read()
    second = tarfeed.Loader(make(tarfeed.open(url)), NUMBER, batch_size=10)
    second.load_state_dict(first.state_dict())
    web.take()
    assert flat(second) == flat(first)
    assert sent(web.take()) < size_of(local) / 5


def test_compressed_shards_json_lines_and_selections(web, tmp_path, read):
    (tmp_path / "a.tar.gz").write_bytes(
        gzip.compress(tar_bytes([("1.cls", b"1"), ("1.txt", b"x"), ("2.txt", b"y")]))
    )
    (tmp_path / "b c.jsonl").write_text('{"n": 1}\n\n{"n": 2}\n')
    (tmp_path / "empty.tar").write_bytes(tar_bytes([]))
    for names, options in [("{a.tar.gz,b c.jsonl,empty.tar}", {}), ("a.tar.gz", {"select_files": "*.cls"})]:
        expected = contents(read(f"{tmp_path}/{names}", **options))
        assert contents(read(f"{web.url}/{names}", **options)) == expected != []


def test_a_cut_shard_is_damage_that_may_be_skipped(web, local, url, read):
    os.truncate(local / "part-0001.tar", 100_000)
    with pytest.raises(tarfeed.Error, match=r"part-0001\.tar"):
        list(read(url))
    assert contents(read(url, on_error="skip")) == contents(read(local, on_error="skip"))


def test_a_server_without_ranges_can_be_streamed(web, local, url):
    web.has_ranges = False
    assert contents(tarfeed.stream(url)) == contents(tarfeed.open(local))
    with pytest.raises(tarfeed.Error, match=r"part-0000\.tar.*range requests.*`stream`"):
        tarfeed.open(url)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_of_a_data_loader(local, url, method):
    data = tarfeed.open(url + "?token=t")[:40]
    data[0]
    loader = torch.utils.data.DataLoader(data, batch_size=None, num_workers=2, multiprocessing_context=method)
    assert contents(loader) == contents(tarfeed.open(local)[:40])


def test_a_copy_asks_for_no_shard_until_it_needs_it(web, url):
    pickled = pickle.dumps(tarfeed.open(url))
    web.take()
    assert counted(pickle.loads(pickled)[399:]) == [399]
    assert {request.path.removesuffix(".tfi") for request in web.take()} == {"data/part-0003.tar"}


def test_no_secret_is_shown(web, local, caplog, read):
    caplog.set_level("INFO", "tarfeed")
    host = web.url.removeprefix("http://")
    signed = f"http://me:SECRET@{host}/data/part-{{0000..0003}}.tar?X-Amz-Signature=SECRET"
    data = read(signed, storage_options={"secret": "SECRET"})
    loader = tarfeed.Loader(data, NUMBER, batch_size=4)
    loader.read()
    shown = [
        data,
        data.graph(),
        loader.graph(),
        loader.state_dict(),
        next(iter(data)),
        pickle.loads(pickle.dumps(data)).graph(),
    ]
    assert all("SECRET" in request.query and "authorization" in request.headers for request in web.take())

    piped = tarfeed.stream(f"pipe:exit 3; curl -H 'Authorization: Bearer SECRET' '{signed}'")
    failing = [
        piped,
        signed.replace("data", "gone"),
        signed.replace("{0000..", "{0000,{"),
        "s3://k:SECRET@b/a.tar",
        "ftp://h/a?k=SECRET",
    ]
    for source in failing:
        with pytest.raises((tarfeed.Error, ValueError)) as raised:
            list(source if source is piped else read(source))
        shown += [raised.value, getattr(raised.value, "shard", None)]
    for arguments in (
        ["ls", "-v", signed],
        ["info", failing[1]],
        ["info", signed, "--storage-option", "SECRET"],
    ):
        done = run(TARFEED, *arguments)
        shown += [done.stdout, done.stderr]
    assert "SECRET" not in repr([*shown, piped.graph(), caplog.text]) + "".join(map(str, shown))


def test_urls_that_differ_only_in_their_signatures_share_an_index(web, ten):
    tarfeed.open(f"{web.url}/ten/part-0000.tar?v=1&X-Amz-Signature=a")
    for query, requests in [("v=1&X-Amz-Signature=b", 1), ("v=2&X-Amz-Signature=b", 3)]:
        web.take()
        tarfeed.open(f"{web.url}/ten/part-0000.tar?{query}")
        assert len(web.take()) == requests


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("{}/data/*.tar", {}, "web server cannot be listed"),
        ("{}/data/", {}, "web server cannot be listed"),
        ("ftp://127.0.0.1/a.tar", {}, "scheme that is not supported"),
        ("hf://models/a/b/c.tar", {}, "hf://datasets/OWNER/NAME/PATH"),
        ("{}/a.tar", {"endpoint_ulr": "x"}, "no storage option"),
        ("{}/a.tar", {"timeout": "soon"}, "number of seconds"),
    ],
)
def test_mistakes_are_explained(web, read, source, options, message):
    with pytest.raises(ValueError, match=message):
        read(source.format(web.url), storage_options=options)


def test_the_hub_is_listed_in_pages_and_its_token_stays_there(web, local):
    def hub_answers(request):
        if request.headers.get("authorization") != "Bearer hf_mine":
            return 401
        if request.path == "api/datasets/me/set/tree/v1/data":
            names = sorted(os.listdir(local))
            is_first = "page" not in request.query
            page = [
                {"type": "file", "path": f"data/{name}"} for name in (names[:3] if is_first else names[3:])
            ]
            link = {"Link": f'<{hub.url}/{request.path}?page=2>; rel="next"'} if is_first else {}
            return 200, link, json.dumps(page).encode()
        return 302, {"Location": f"{web.url}/{request.path.removeprefix('datasets/me/set/resolve/v1/')}"}

    with WebServer(local) as hub:
        hub.fault = hub_answers
        options = {"hf_endpoint": hub.url, "hf_token": "hf_mine"}
        for source in ("hf://datasets/me/set@v1/data", "hf://datasets/me/set@v1/data/part-*"):
            assert contents(tarfeed.open(source, storage_options=options)) == contents(tarfeed.open(local))
        with pytest.raises(tarfeed.Error, match="401"):
            tarfeed.open(source, storage_options=options | {"anonymous": True})
        hub.take()
        of_s3 = {"hf_endpoint": hub.url, "endpoint_url": web.url, "token": "for S3 alone"}
        with pytest.raises(tarfeed.Error, match="401"):
            tarfeed.open(source, storage_options=of_s3)
        assert [request.headers.get("authorization") for request in hub.take()] == [None]
    assert not any("authorization" in request.headers for request in web.take())


@pytest.mark.parametrize(("scheme", "options"), [("s3", {}), ("gs", {}), ("az", {"account_name": "a"})])
def test_public_objects_of_each_provider(web, local, scheme, options):
    options = options | {"anonymous": True, "endpoint_url": web.url}
    data = tarfeed.open(f"{scheme}://data/part-{{0000..0003}}.tar", storage_options=options)
    assert contents(data) == contents(tarfeed.open(local))
    assert not any("authorization" in request.headers for request in web.take())


def test_the_commands(web, local, url, tmp_path, photos):
    assert command("info", url) == command("info", local)
    assert command("ls", url).replace(web.url, str(tmp_path)) == command("ls", local)
    assert "all 400 samples in 4 shards are sound" in command("verify", url)
    for name, flags in [("in order", []), ("shuffled", ["--shuffle"])]:
        packed = [tmp_path / f"{name} {number}" for number in range(2)]
        for source, output in zip([url, local], packed, strict=True):
            command("pack", source, output, "--max-samples", 150, *flags)
        assert contents(tarfeed.open(packed[0])) == contents(tarfeed.open(packed[1]))
    shutil.copytree(photos, tmp_path / "photos")
    report = json.loads(command("bench", f"{web.url}/photos/photos-{{0..2}}.tar", "--cold", "--json"))
    assert report["samples"] == 60
    for arguments, message in [
        (["index", url], "only buckets can be written"),
        (["pack", url, f"{web.url}/out"], "only buckets can be written"),
    ]:
        done = run(TARFEED, *arguments)
        assert done.returncode == 2 and message in done.stderr


def test_a_mount_shows_the_same_tree_by_few_requests(web, local, url, view):
    with tarfeed.mount(url, view, storage_options={"timeout": 30}):
        assert len(web.take()) == 1
        assert read_tree(view) == expected_tree(sorted(local.glob("*.tar")))
    assert len(web.take()) < 80


def test_a_mount_reads_parts_of_a_large_member_and_notices_a_new_shard(web, tmp_path, view, caplog):
    data = os.urandom(20 << 20)
    (tmp_path / "a.tar").write_bytes(tar_bytes([("1.bin", data), ("2.bin", data[:99]), ("3.bin", data)]))
    write_numbers(tmp_path / "ten", [2])
    command("index", tmp_path / "a.tar")
    with tarfeed.mount([f"{web.url}/{name}.tar" for name in ("a", "gone", "ten/part-0000")], view):
        with open(view / "a/1/bin", "rb") as file:
            assert os.pread(file.fileno(), 100, 12 << 20) == data[12 << 20 :][:100]
            assert sent(web.take()) < 1 << 20
            assert b"".join(iter(lambda: file.read(1 << 16), b"")) == data
        assert len(web.take()) < 60
        os.utime(tmp_path / "a.tar")
        for path in ("a/3/bin", "gone/1"):
            with pytest.raises(OSError, match="Input/output"):
                (view / path).read_bytes()
        assert (view / "part-0000/1/cls").read_bytes() == b"1"
    assert "replaced on the server" in caplog.text and "404" in caplog.text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Path("http://me:secret@127.0.0.1:9/a.tar?sig=secret"), "only one slash.*as a string"),
        (f"http://me:{'secret' * 50}@127.0.0.1:9/{{0..1.tar", "unbalanced"),
    ],
)
def test_a_mistaken_url_shows_no_secret(source, message):
    with pytest.raises(ValueError, match=message) as raised:
        tarfeed.open(source)
    assert "secret" not in str(raised.value)


def test_a_url_made_a_path_is_not_written_to_the_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        pytest.raises(ValueError, match="only one slash"),
        tarfeed.ShardWriter(Path("s3://b/%d.tar")) as writer,
    ):
        writer.write({"__key__": "a", "txt": "a"})
    assert os.listdir() == []


def test_the_graph_shows_each_of_several_signed_urls(web, local):
    names = [f"{web.url}/data/part-000{n}.tar" for n in range(2)]
    graph = str(tarfeed.open("::".join(f"{name}?sig=secret" for name in names)).graph())
    assert all(name[-13:] in graph for name in names) and "secret" not in graph
