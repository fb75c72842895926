"""Runs in which the data changes, the disk is full, the user has few rights, or names hold control characters."""

import gzip
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
import tarfeed
from support import (
    TARFEED,
    command,
    encode,
    fed,
    link,
    output_of,
    photo,
    run,
    run_python,
    tar_bytes,
    write_blobs,
    write_tar,
)

BLOBS = {"n": tarfeed.Int("cls"), "bin": tarfeed.Bytes("bin")}
NOBODY = 65_534


@pytest.mark.parametrize("size", [600, 60_000], ids=["read", "mapped"])
@pytest.mark.parametrize("change", ["truncate", "replace", "overwrite", "delete"])
def test_a_shard_that_changes_in_an_epoch_gives_its_old_bytes_or_an_error(
    tmp_path, read, backend, size, change
):
    folder, other = (
        write_blobs(tmp_path / "data", 3, 40, size),
        write_blobs(tmp_path / "other", 3, 40, size, seed=1),
    )
    truth = {sample["__key__"]: sample["bin"] for sample in tarfeed.open(folder)}
    newer = {sample["__key__"]: sample["bin"] for sample in tarfeed.open(other)}
    batches = iter(tarfeed.Loader(read(folder), BLOBS, batch_size=4, shuffle=True, threads=2))
    seen = list(next(batches)["__key__"])
    for shard in sorted(folder.iterdir()):
        match change:
            case "truncate":
                os.truncate(shard, 10 * size + 1)
            case "replace":
                os.replace(other / shard.name, shard)
            case "overwrite":
                with shard.open("r+b") as file:
                    file.write((other / shard.name).read_bytes())
            case "delete":
                shard.unlink()
    try:
        for batch in batches:
            for key, data in zip(batch["__key__"], batch["bin"], strict=True):
                # A stream has no index, and takes a shard as it finds it.
                assert data == truth[key] or (read is tarfeed.stream and data == newer[key])
            seen += batch["__key__"]
    except tarfeed.Error as error:
        assert Path(error.shard).parent == folder
    else:
        assert sorted(seen) == sorted(truth)


def test_a_shard_that_is_replaced_by_one_with_the_same_headers_is_noticed(tmp_path):
    shard = write_tar(tmp_path / "x.tar", [("a.cls", b"1")])
    touched, replaced = tarfeed.open(shard), tarfeed.open(shard)
    os.utime(shard, (1, 1))
    assert touched[0]["cls"] == b"1"
    os.utime(other := write_tar(tmp_path / "y.tar", [("a.cls", b"2")]), (2, 2))
    os.replace(other, shard)
    with pytest.raises(tarfeed.Error, match="has changed"):
        replaced[0]


@pytest.fixture
def full_disk(tmp_path_factory):
    """Room for an index, and not for a shard."""
    folder = tmp_path_factory.mktemp("disk")
    if run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", folder).returncode:
        pytest.skip("mounting a small disk takes root")
    yield folder
    output_of(run("umount", "--lazy", folder))


def test_a_full_disk_keeps_indexes_in_memory(tmp_path, full_disk, monkeypatch, caplog):
    expected = fed(write_blobs(tmp_path, 3, 10, 1000))
    monkeypatch.setenv("XDG_CACHE_HOME", str(full_disk))
    (full_disk / "filling").write_bytes(bytes(64 << 10))
    assert fed(tmp_path) == expected and caplog.text.count("No space left on device") == 1
    assert not list((full_disk / "tarfeed/index").iterdir())


def test_a_full_disk_names_the_remedy_for_a_compressed_shard(tmp_path, full_disk):
    (tmp_path / "x.tar.gz").write_bytes(gzip.compress(tar_bytes([("0.bin", bytes(200_000))])))
    with pytest.raises(tarfeed.Error, match=r"No space left on device.*cache_dir with room"):
        tarfeed.open(tmp_path, cache_dir=full_disk, cache_size=10**9, on_error="skip")
    assert not list(full_disk.glob("*.unpack*"))


def test_a_full_disk_does_not_stop_a_remote_run(tmp_path, web, full_disk, caplog):
    expected = fed(write_blobs(tmp_path, 3, 10, 30_000))
    for _ in range(2):
        caplog.clear()
        data = tarfeed.open(f"{web.url}/part-{{0000..0002}}.tar", cache_dir=full_disk, cache_size=10**9)
        assert fed(data) == expected and caplog.text.count("No space left on device") == 1


@pytest.fixture
def public():
    """A folder that another user can read, and not write."""
    if os.geteuid():
        pytest.skip("becoming another user takes root")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def as_nobody(code, *arguments, cache):
    """As in a container that runs as another user, and answers io_uring_setup with EPERM."""
    setup = f"""
        import ctypes, logging, os, struct
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        # That user may not be able to read Python's own files.
        list(tarfeed.Loader(tarfeed.from_rows([{{"n": 1}}]), batch_size=1))
        os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
        rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(program))) == 0
        try:
            {code}
        except tarfeed.Error as error:
            print(error)
    """
    return output_of(run_python(setup, *arguments, env={"XDG_CACHE_HOME": cache}))


LOAD = (
    "loader = tarfeed.Loader(sys.argv[1], {'x': tarfeed.Image(size=32)}, batch_size=8);"
    " print(sum(int(batch['x'].sum()) for batch in loader), loader.stats()['io'], loader.stats()['seek_share'])"
)


def test_a_user_with_no_rights_and_no_io_uring_loads_the_same(public, photos):
    data = shutil.copytree(photos, public / "data")
    data.chmod(0o755)
    total = sum(
        int(batch["x"].sum()) for batch in tarfeed.Loader(photos, {"x": tarfeed.Image(size=32)}, batch_size=8)
    )
    warning, result = as_nobody(LOAD, data, cache=public).splitlines()
    assert "Permission denied" in warning and "XDG_CACHE_HOME" in warning and result == f"{total} pread 0.0"
    command("index", "--jpeg", data)
    assert as_nobody(LOAD, data, cache=public) == f"{total} pread 1.0\n"
    (data / "photos-1.tar").chmod(0o600)
    assert re.search(r"photos-1\.tar.*check its permissions", as_nobody(LOAD, data, cache=public))


def test_a_read_only_cache_serves_what_it_has(public):
    for name in "ab":
        (public / f"{name}.tar.gz").write_bytes(gzip.compress(tar_bytes([(f"{name}.cls", b"7")])))
    (cache := public / "cache").mkdir()
    os.chown(cache, NOBODY, NOBODY)
    code = "print(tarfeed.open(sys.argv[1])[0]['cls'])"
    as_nobody(code, public / "a.tar.gz", cache=cache)
    output_of(run("chmod", "-R", "a-w", cache))
    assert as_nobody(code, public / "a.tar.gz", cache=cache) == "b'7'\n"
    assert "writable cache_dir" in as_nobody(code, public / "b.tar.gz", cache=cache)


def test_users_who_share_a_cache_dir_each_keep_their_own_copies(public):
    (public / "a.tar.gz").write_bytes(gzip.compress(tar_bytes([("a.cls", b"7")])))
    (shared := public / "shared").mkdir()
    shared.chmod(0o1777)
    tarfeed.open(public / "a.tar.gz", cache_dir=shared)
    code = "print(tarfeed.open(sys.argv[1], cache_dir=sys.argv[2])[0]['cls'])"
    assert as_nobody(code, public / "a.tar.gz", shared, cache=shared) == "b'7'\n"
    assert sorted(copy.stat().st_uid for copy in shared.glob("*.unpacked")) == [0, NOBODY]


# Clears the screen, sets the title, returns the cursor, and turns the text's direction.
ODD = "\x1b[2J\x9b2J\x1b]0;t\x07\r\x7f\u202e"


@pytest.fixture
def odd_shard(tmp_path):
    picture = encode(photo())
    members = [
        (f"{ODD}{n}.{field}", data) for n in range(3) for field, data in [("jpg", picture), (ODD, b"1")]
    ]
    members += [
        (f"{ODD}.jpg", ODD.encode()),
        (f"{ODD}.json", f'"{ODD}"'.encode()),
        (f"{ODD}.cls", ODD.encode()),
    ]
    return write_tar(tmp_path / f"{ODD}.tar", members)


def is_harmless(text):
    return not set(text) & set(ODD) - set("[]2J0;t")


@pytest.mark.parametrize("options", [[], ["--json"], ["-v"]], ids=["plain", "json", "verbose"])
@pytest.mark.parametrize(
    "arguments",
    [
        "info",
        "ls",
        "verify",
        "index --jpeg",
        "pack @",
        "preview -o @.png",
        "bench --seconds 0.1",
        "bench --field x",
    ],
)
def test_commands_escape_control_characters(odd_shard, arguments, options):
    name, *rest = (word.replace("@", f"{odd_shard}-out") for word in arguments.split())
    broken = write_tar(odd_shard.with_name(f"{ODD}2.tar"), [link(f"{ODD}.jpg", ODD)])
    for source in (odd_shard, broken, f"{odd_shard}x"):
        done = run(TARFEED, name, source, *rest, *options)
        assert done.stdout + done.stderr and is_harmless(done.stdout + done.stderr)


def test_escaped_json_still_holds_the_names(odd_shard):
    assert json.loads(command("ls", "--json", "-n1", odd_shard))["key"] == f"{ODD}0"


def fail(sample):
    raise ValueError(sample["__key__"])


def test_errors_logs_and_graphs_escape_control_characters(odd_shard, read, caplog):
    data = read(odd_shard).trace("seen").rename({f"{ODD}x": ODD.lower()}, keep=True)
    specs = [tarfeed.Image(size=8), tarfeed.Int("cls"), tarfeed.Json("json"), tarfeed.Text(f"{ODD}y")]
    for source in (data, read(odd_shard), read(odd_shard).map(fail)):
        for spec in specs:
            with pytest.raises(tarfeed.Error) as raised:
                list(tarfeed.Loader(source, {ODD: spec}, batch_size=1))
            loader = tarfeed.Loader(source, {ODD: spec}, batch_size=1, on_error="skip")
            try:
                list(loader)
            except tarfeed.Error as every_sample_is_bad:
                assert is_harmless(str(every_sample_is_bad))
            assert is_harmless(f"{raised.value} {loader.graph()} {loader!r}")
    assert caplog.messages and is_harmless("".join(caplog.messages))
