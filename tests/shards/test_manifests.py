"""Lists of shards with their counts."""

import gzip
import json
import pickle
import shutil

import pytest
import tarfeed
from support import NUMBER, TARFEED, command, counted, flat, run, write_numbers

NAMES, COUNTS = [f"part-{n:04}.tar" for n in range(3)], [4, 0, 6]
SHARDS = [{"url": name, "nsamples": count} for name, count in zip(NAMES, COUNTS, strict=True)]
SPLIT = {"name": "train", "num_samples": 10, "filenames": NAMES, "shard_lengths": COUNTS}
KINDS = {
    "wids": (
        "index.json",
        {"__kind__": "wids-shard-index-v1", "wids_version": 1, "name": "x", "shardlist": SHARDS},
    ),
    "open_clip": ("sizes.json", dict(reversed(list(zip(NAMES, COUNTS, strict=True))))),
    "quoted counts": ("sizes.json", dict(zip(NAMES, ["4", 0, 6.0], strict=True))),
    "timm": (
        "_info.json#train",
        {"name": "x", "splits": {"train": SPLIT, "val": SPLIT | {"filenames": ["no"] * 3}}},
    ),
    "timm with braces": ("_info.json", {"splits": {"train": SPLIT | {"filenames": "part-{0000..0002}.tar"}}}),
    "nested wids": (
        "all.json",
        {"wids_version": 1, "datasets": [{"shardlist": SHARDS[:1]}, {"shardlist": SHARDS[1:]}]},
    ),
}


def manifest(folder, content, name="list.json"):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_on_a_disk_and_a_server(ten, web, read, kind):
    name, content = KINDS[kind]
    manifest(ten, "\ufeff" + json.dumps(content, indent=2).replace("\n", "\r\n"), name.partition("#")[0])
    for place in (ten, f"{web.url}/ten"):
        samples = list(read(f"{place}/{name}"))
        assert counted(samples) == list(range(10)) and samples[-1]["__url__"] == f"{place}/part-0002.tar"


def test_wids_bases_urls_and_included_files(ten, web, tmp_path):
    manifest(ten, {"wids_version": 1, "shardlist": SHARDS[:1]})
    parts = [
        {"source_url": "ten/list.json"},
        {"base": f"{web.url}/ten/", "shardlist": SHARDS[1:2]},
        {"shardlist": [{"url": str(ten / NAMES[2]), "nsamples": 6}]},
    ]
    assert counted(tarfeed.open(manifest(tmp_path, {"wids_version": 1, "datasets": parts}))) == list(
        range(10)
    )


def test_index_writes_one_that_moves_with_its_folder(ten, tmp_path):
    assert "manifest.json" in command("index", "ten", cwd=tmp_path)
    moved = ten.rename(tmp_path / "moved")
    shards = [shard | {"filesize": (moved / shard["url"]).stat().st_size} for shard in SHARDS]
    head = {"__kind__": "wids-shard-index-v1", "wids_version": 1, "tarfeed_version": 1}
    assert json.loads((moved / "manifest.json").read_text()) == head | {"shardlist": shards}
    for source in ("manifest.json", "", "*"):
        assert counted(tarfeed.open(f"{moved}/{source}")) == list(range(10))


def test_index_does_not_replace_a_list_of_other_shards(ten, tmp_path):
    command("index", ten)
    done = run(TARFEED, "index", ten / NAMES[0])
    assert (
        done.returncode == 0
        and "--manifest" in done.stderr
        and len(tarfeed.open(ten / "manifest.json")) == 10
    )
    (tmp_path / "lists").mkdir()
    for target in (ten / "manifest.json", tmp_path / "lists/first.json"):
        command("index", ten / NAMES[0], "--manifest", target)
        assert counted(tarfeed.open(target)) == list(range(4))
    (ten / "manifest.json").write_text('{"mine": "yes"}')
    command("index", ten)
    assert (ten / "manifest.json").read_text() == '{"mine": "yes"}'


def test_shards_are_opened_only_when_they_are_needed(ten, web):
    manifest(ten, {"shardlist": SHARDS + [{"url": f"gone-{n}.tar", "nsamples": 5} for n in range(1000)]})
    remote = tarfeed.open(f"{web.url}/ten/list.json")
    # No order would ever reach the empty shard, so its count is checked at once.
    asked = {request.path.removesuffix(".tfi") for request in web.take()}
    assert len(remote) == 5010 and asked == {"ten/list.json", "ten/part-0001.tar"}
    for data in (remote, tarfeed.open(ten / "list.json")):
        assert flat(tarfeed.Loader(data, NUMBER, batch_size=5, steps=2)) == list(range(10))
        with pytest.raises(FileNotFoundError, match=r"gone-0\.tar"):
            flat(tarfeed.Loader(pickle.loads(pickle.dumps(data)), NUMBER, batch_size=5, on_error="skip"))


def test_a_run_and_its_state_are_those_of_the_shards_themselves(tmp_path):
    folder = write_numbers(tmp_path / "many", [30, 50, 20])
    for compresses in (False, True):
        for shard in folder.glob("*.tar") if compresses else []:
            shard.with_suffix(".tar.gz").write_bytes(gzip.compress(shard.read_bytes()))
            shard.unlink()
        command("index", folder)
        listed, plain = (
            tarfeed.Loader(it, NUMBER, batch_size=7, shuffle=True)
            for it in (folder / "manifest.json", folder)
        )
        assert flat(listed) == flat(plain) and listed.state_dict() == plain.state_dict()


@pytest.mark.parametrize("count", [5, 7])
def test_a_wrong_count_is_an_error_that_names_the_shard(ten, web, count):
    path = manifest(ten, {NAMES[0]: 4, NAMES[2]: count})
    message = rf'part-0002\.tar": it has 6 samples, and was listed with {count}; .*tarfeed index'
    for source in (path, f"{web.url}/ten/list.json"):
        with pytest.raises(tarfeed.Error, match=message):
            list(tarfeed.Loader(source, NUMBER, batch_size=2, on_error="replace"))
    assert "was listed with" in run(TARFEED, "info", path).stderr
    command("index", path, "--manifest", path)
    assert len(tarfeed.open(path)) == 10


def test_counts_are_not_used_for_a_selection(ten):
    assert counted(tarfeed.open(manifest(ten, {"shardlist": SHARDS}), select_files="[15].cls")) == [1, 5]


def test_many_remote_shards_without_one_bring_a_warning_first(ten, web, caplog):
    for number in range(64):
        shutil.copy(ten / NAMES[0], ten / f"{number}.tar")
    tarfeed.open(f"{web.url}/ten/{{1..63}}.tar")
    assert caplog.text == ""
    web.fault = lambda request: None if "`tarfeed index`" in caplog.text else 503
    assert len(tarfeed.open(f"{web.url}/ten/{{0..63}}.tar", storage_options={"deadline": 30})) == 256


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a.tar": 1,\n', "line 2"),
        ("", "no list of shards"),
        ([1], "no list of shards"),
        ({}, "lists no shards"),
        ({"a.tar": -1}, r'"a\.tar" the count "-1"'),
        ({"a.tar": 1.5}, "no number of samples"),
        ({"a.tar": 2**64}, "no number of samples"),
        ({"shardlist": [{"url": "a.tar"}]}, "nsamples"),
        ({"shardlist": SHARDS, "tarfeed_version": 2}, "upgrade tarfeed"),
        ({"splits": {"a": SPLIT | {"shard_lengths": [1]}}}, "3 filenames and 1 shard_lengths"),
        ({"datasets": [{"source_url": "list.json"}]}, "includes others in turn"),
        ({"pipe:touch ran": 1}, "lists a command"),
    ],
)
def test_a_bad_one_is_explained(tmp_path, read, content, message):
    with pytest.raises(tarfeed.Error, match=rf'manifest ".*list\.json": .*{message}'):
        read(manifest(tmp_path, content))


def test_a_split_must_be_named_if_there_are_several(ten):
    path = manifest(ten, KINDS["timm"][1], "_info.json")
    for source in (path, f"{path}#test"):
        with pytest.raises(ValueError, match=r'\["train", "val"\].*_info\.json#train'):
            tarfeed.open(source)


def test_one_on_a_server_cannot_name_local_files(ten, web):
    manifest(ten, {f"file://{ten}/{NAMES[0]}": 4})
    with pytest.raises(tarfeed.Error, match="lists the local file"):
        tarfeed.open(f"{web.url}/ten/list.json")


def test_a_shard_that_is_listed_as_empty_is_checked_at_once(ten):
    with pytest.raises(tarfeed.Error, match=r"part-0002.*has 6 samples, and was listed with 0"):
        tarfeed.open(manifest(ten, {NAMES[0]: 4, NAMES[2]: 0}))


def test_verify_and_skipping_report_a_wrong_count(ten, caplog):
    path = manifest(ten, {NAMES[0]: 4, NAMES[2]: 5})
    done = run(TARFEED, "verify", path)
    assert done.returncode == 1 and "was listed with 5" in done.stdout
    assert len(tarfeed.open(path, on_error="skip")) == 10
    assert "was listed with 5" in caplog.text


def test_shards_that_can_only_be_read_get_one_too(ten, web, tmp_path):
    url, path = f"{web.url}/ten/part-{{0000..0002}}.tar", tmp_path / "public.json"
    assert "--only-manifest" in run(TARFEED, "index", url, "--manifest", path).stderr
    command("index", url, "--manifest", path, "--only-manifest")
    assert [shard["nsamples"] for shard in json.loads(path.read_text())["shardlist"]] == COUNTS
    assert counted(tarfeed.open(path)) == list(range(10))


def test_names_and_bases_may_be_signed(ten, web):
    for content in [
        {f"{NAMES[0]}?sig=secret": 4},
        {"base": f"{web.url}/ten?sig=secret", "shardlist": SHARDS[:1]},
    ]:
        manifest(ten, content)
        urls = {sample["__url__"] for sample in tarfeed.open(f"{web.url}/ten/list.json")}
        assert urls == {f"{web.url}/ten/{NAMES[0]}"} and web.take()[-1].query == "sig=secret"


def test_shards_that_only_their_queries_tell_apart_are_not_listed(ten, web, tmp_path):
    urls = [f"{web.url}/ten/part-0000.tar?id={n}" for n in range(2)]
    done = run(TARFEED, "index", *urls, "--only-manifest", "--manifest", tmp_path / "list.json")
    assert done.returncode == 2 and "but for their queries" in done.stderr
