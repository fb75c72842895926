"""A real S3 server, with boto3 as the other party."""

import io
import json
import os
import shutil
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import s3_server
import tarfeed
from mounts import expected_tree, read_tree
from s3_server import KEY, SECRET
from support import (
    TARFEED,
    command,
    contents,
    counted,
    encode,
    fed,
    photo,
    run,
    wait_until,
    write_blobs,
    write_numbers,
)

checks_signatures = pytest.mark.skipif(not s3_server.WEED, reason="moto accepts any secret")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server.running(tmp_path_factory.mktemp("s3")) as running:
        yield running


class Folder:
    def __init__(self, endpoint, client):
        self.client, self.prefix = client, f"{uuid.uuid4().hex}.d"
        self.url = f"s3://data/{self.prefix}"
        self.options = {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}
        self.environment = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def upload(self, folder):
        for path in filter(os.path.isfile, folder.rglob("*")):
            self.client.upload_file(str(path), "data", f"{self.prefix}/{path.relative_to(folder)}")

    def names(self):
        listed = self.client.list_objects_v2(Bucket="data", Prefix=self.prefix).get("Contents", [])
        return [entry["Key"].partition("/")[2] for entry in listed]

    def get(self, name):
        return self.client.get_object(Bucket="data", Key=f"{self.prefix}/{name}")["Body"].read()

    def open(self, rest="", **options):
        return tarfeed.open(self.url + rest, storage_options=self.options | options)


@pytest.fixture
def bucket(server):
    return Folder(*server)


@pytest.fixture
def local(tmp_path, bucket):
    folder = write_blobs(tmp_path / "data", 3, 50, 20_000)
    bucket.upload(folder)
    return folder


def test_a_run_equals_the_local_one(bucket, local, read):
    data = read(bucket.url, storage_options=bucket.options)
    settings = {"shuffle": "window" if read is tarfeed.open else True, "epochs": 2}
    assert fed(data, **settings) == fed(read(local), **settings)
    assert next(iter(data))["__url__"] == f"{bucket.url}/part-0000.tar"


def test_globs_and_folders_list_what_they_do_on_a_disk(bucket, tmp_path):
    top = write_numbers(tmp_path / "top", [1, 2, 3])
    write_numbers(top / "a b+c", [4])
    write_numbers(top / "a b+c/deep", [5, 1])
    write_numbers(top / "a", [2])
    (top / "part-0001.tar").rename(top / ".hidden.tar")
    (top / "part-notes.json").write_text("{}")
    command("index", top)
    bucket.upload(top)
    patterns = [
        "",
        "/",
        "/a b+c",
        "/part-*",
        "/*.tar",
        "/part-000[02].tar",
        "/part-000?.tar",
        "/*/*.tar",
        "/**/*.tar",
    ]
    for rest in [*patterns, "/{a,a b+c}", "/a b+c/deep/part-{0000..0001}.tar", "/manifest.json"]:
        expected = [
            sample["__url__"].replace(str(top), bucket.url) for sample in tarfeed.open(f"{top}{rest}")
        ]
        assert [sample["__url__"] for sample in bucket.open(rest)] == expected, rest
    for rest, message in [
        ("/*.tgz", "no file matches"),
        ("/b/", "holds no .tar files"),
        ("/b.tar", "b.tar.*404"),
    ]:
        with pytest.raises(FileNotFoundError, match=message):
            bucket.open(rest)


def test_a_listing_of_several_pages(bucket, ten):
    def put(number):
        bucket.client.put_object(Bucket="data", Key=f"{bucket.prefix}/a{number}.txt", Body=b"")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(1001)))
    bucket.upload(ten)
    assert counted(bucket.open()) == list(range(10))


@checks_signatures
def test_credentials_come_from_options_the_environment_or_a_profile(bucket, ten, tmp_path, monkeypatch):
    bucket.upload(ten)
    endpoint = bucket.options["endpoint_url"]
    as_for_s3fs = {"key": KEY, "secret": SECRET, "client_kwargs": {"endpoint_url": endpoint}, "token": None}
    assert len(tarfeed.open(bucket.url, storage_options=as_for_s3fs)) == 10
    profiles = tmp_path / "credentials"
    lines = ["# Zo\xeb's", "[mine]", f"aws_access_key_id = {KEY}", f"aws_secret_access_key = {SECRET}", ""]
    profiles.write_text("\r\n".join(lines), "latin-1")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profiles))
    assert len(tarfeed.open(bucket.url, storage_options={"profile": "mine", "endpoint_url": endpoint})) == 10
    for name, value in bucket.environment.items():
        monkeypatch.setenv(name, value)
    assert len(tarfeed.open(bucket.url)) == 10
    for options in ({"secret": "not-the-secret"}, {"anonymous": True}):
        with pytest.raises(tarfeed.Error, match=f"{bucket.url}/part-0000.tar.*403.*credentials") as raised:
            bucket.open("/part-0000.tar", **options)
        assert "not-the-secret" not in str(raised.value)


def test_a_signed_url(bucket, local):
    place = {"Bucket": "data", "Key": f"{bucket.prefix}/part-0001.tar"}
    signed = bucket.client.generate_presigned_url("get_object", place)
    data = tarfeed.open(signed)
    assert contents(data) == contents(tarfeed.open(local / "part-0001.tar"))
    assert data[0]["__url__"] == signed.partition("?")[0]


def test_an_object_that_is_replaced(bucket, local):
    data = bucket.open()
    bucket.upload(write_blobs(local, 1, 50, 20_000, seed=1))
    with pytest.raises(tarfeed.Error, match=r"part-0000\.tar.*replaced on the server"):
        fed(data)


def test_index_writes_to_the_bucket(bucket, local, tmp_path):
    report = json.loads(command("index", bucket.url, "--json", env=bucket.environment))
    assert report == {
        "shards": 3,
        "samples": 150,
        "manifest": f"{bucket.url}/manifest.json",
        "seek_points": None,
    }
    assert [name for name in bucket.names() if name.endswith(".tfi")] == [
        f"part-000{n}.tar.tfi" for n in range(3)
    ]
    assert [shard["url"] for shard in json.loads(bucket.get("manifest.json"))["shardlist"]] == sorted(
        os.listdir(local)
    )
    options = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    done = run(
        TARFEED,
        "info",
        "-v",
        f"{bucket.url}/manifest.json",
        *options,
        env={"XDG_CACHE_HOME": tmp_path / "new"},
    )
    assert done.stdout == command("info", local) and "indexed" not in done.stderr


def test_the_writer_uploads_the_bytes_that_it_writes_to_a_disk(bucket, tmp_path):
    samples = [{"__key__": str(n), "bin": os.urandom(6 << 20), "cls": n} for n in range(4)]
    for place in (bucket.url, tmp_path):
        with tarfeed.ShardWriter(
            f"{place}/out-%d.tar", max_samples=3, storage_options=bucket.options
        ) as writer:
            for sample in samples:
                writer.write(sample)
    assert bucket.names() == ["out-0.tar", "out-1.tar"]
    assert all(bucket.get(name) == (tmp_path / name).read_bytes() for name in bucket.names())


def test_shards_in_a_bucket_are_replaced_only_if_asked_and_then_all_at_once(bucket, ten):
    bucket.upload(ten)
    command("index", bucket.url, env=bucket.environment)
    pattern, before = f"{bucket.url}/part-%04d.tar", bucket.names()
    with pytest.raises(tarfeed.Error, match=r"part-0000\.tar.* exists already.*overwrite=True"):
        tarfeed.ShardWriter(pattern, storage_options=bucket.options)

    def rewrite(then):
        with tarfeed.ShardWriter(
            pattern, max_samples=3, overwrite=True, storage_options=bucket.options
        ) as writer:
            for sample in bucket.open()[:5]:
                writer.write(sample | {"__key__": "1" + sample["__key__"]})
            assert counted(bucket.open()) == list(range(10))
            then()

    with pytest.raises(ZeroDivisionError):
        rewrite(lambda: 1 / 0)
    assert bucket.names() == before
    rewrite(list)
    assert bucket.names() == ["part-0000.tar", "part-0001.tar"] and counted(bucket.open()) == [
        10,
        11,
        12,
        13,
        14,
    ]
    with tarfile.open(fileobj=io.BytesIO(bucket.get("part-0001.tar"))) as archive:
        assert archive.getnames() == ["13.cls", "14.cls"]


@pytest.mark.parametrize("rest", ["", "/*.tar"])
def test_a_bucket_refuses_unfinished_sets_and_copies(bucket, rest):
    with tarfeed.ShardWriter(f"{bucket.url}/%d.tar", max_samples=1, storage_options=bucket.options) as writer:
        for key in "01":
            writer.write({"__key__": key, "cls": 0})
        with pytest.raises(tarfeed.Error, match=r"0\.tar\.unfinished"):
            bucket.open(rest)
    assert counted(bucket.open(rest)) == [0, 1]
    bucket.client.put_object(Bucket="data", Key=f"{bucket.prefix}/1.tar.gz", Body=b"")
    with pytest.raises(tarfeed.Error, match="copies of one shard"):
        bucket.open(rest and rest + "*")


@checks_signatures
def test_a_refused_upload_is_an_error(bucket):
    options = bucket.options | {"secret": "wrong"}
    with pytest.raises(tarfeed.Error, match=r"cannot look for.*a\.tar.*403"):
        tarfeed.ShardWriter(f"{bucket.url}/a.tar", storage_options=options)
    writer = tarfeed.ShardWriter(f"{bucket.url}/a.tar", overwrite=True, storage_options=options)
    writer.write({"__key__": "1", "cls": 1})
    with pytest.raises(tarfeed.Error, match=r"a\.tar.*cannot write it.*403"):
        writer.close()


def test_mounts(bucket, local, view):
    expected = expected_tree(sorted(local.iterdir()))
    with tarfeed.mount(bucket.url, view, storage_options=bucket.options):
        assert read_tree(view) == expected
    started = json.loads(command("mount", bucket.url, view, "--background", "--json", env=bucket.environment))
    try:
        assert read_tree(view) == expected
    finally:
        run("fusermount3", "-u", view)
    wait_until(lambda: not os.path.exists(f"/proc/{started['pid']}/fd/0"))


def test_seek_points_are_written_beside_shards_in_a_bucket(bucket, photos, tmp_path):
    local = shutil.copytree(photos, tmp_path / "local")
    bucket.upload(local)
    for source in (bucket.url, local):
        assert "60 JPEGs have seek points" in command("index", "--jpeg", source, env=bucket.environment)
    # Past the shard's times and the checksum of those, the indexes are the same.
    sections = 48 + 9 * 32 + 8
    assert bucket.get("photos-1.tar.tfi")[sections:] == (local / "photos-1.tar.tfi").read_bytes()[sections:]


def test_a_machine_that_has_loaded_a_bucket_uses_the_seek_points_that_it_adds(bucket, photos, monkeypatch):
    def share():
        report = command(
            "bench", bucket.url, "--workload=eval", "--seconds=1", "--json", env=bucket.environment
        )
        return json.loads(report)["runs"][0]["seek_share"]

    monkeypatch.setenv("TARFEED_NO_LEARNING", "1")
    bucket.upload(photos)
    assert share() == 0
    command("index", "--jpeg", bucket.url, env=bucket.environment)
    assert share() > 0


def test_pack_writes_and_replaces_labelled_shards_with_their_indexes(bucket, tmp_path):
    for number in range(6):
        (folder := tmp_path / "loose" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(encode(photo(number)))
    options = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    arguments = ["pack", tmp_path / "loose", f"{bucket.url}/", *options]
    command(*arguments, "--max-samples", 2)
    assert len(bucket.names()) == 7 and "exists already" in run(TARFEED, *arguments).stderr

    command(*arguments, "--overwrite")
    command("pack", tmp_path / "loose", tmp_path / "local")
    assert bucket.names() == ["classes.txt", "shard-000000.tar", "shard-000000.tar.tfi"]
    assert bucket.get("classes.txt") == b"a\nb\n"
    assert contents(bucket.open()) == contents(tarfeed.open(tmp_path / "local"))
