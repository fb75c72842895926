"""Sources, and how a shard's members become samples."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import tarfile
import zipfile

import pytest
import tarfeed
import webdataset
from support import link, output_of, run, tar_bytes, write_numbers, write_tar


def contents(source):
    return [(s.pop("__key__"), {k: v for k, v in s.items() if k != "__url__"}) for s in tarfeed.open(source)]


def keys(source):
    return [key for key, _ in contents(source)]


def test_each_kind_of_source_names_the_same_shards(tmp_path, monkeypatch):
    folder = write_numbers(tmp_path / "data", [2, 0, 3])
    (folder / "notes.txt").write_text("not a shard")
    (folder / "._part-0000.tar").write_text("macOS litter")
    (folder / "part-0000.tar.tfi").write_text("an index")
    paths = sorted(folder.glob("part*.tar"))
    monkeypatch.setenv("HOME", str(tmp_path))
    sources = [
        folder,
        paths,
        iter(paths),
        f"{folder}/part-{{0000..0002}}.tar",
        f"{folder}/part-*",
        f"{tmp_path}/**/*.tar",
        f"{paths[0]}::{folder}/part-000{{1,2}}.tar",
        [f"file://{paths[0]}", f"{folder}/part-000[12].tar"],
        "~/data",
    ]
    for source in sources:
        assert keys(source) == list("01234"), source


def test_a_name_that_exists_is_not_a_pattern(tmp_path):
    assert keys(str(write_tar(tmp_path / "a{1,2}[x]::.tar", [("k.txt", b"")]))) == ["k"]


@pytest.mark.parametrize(
    ("source", "kind", "words"),
    [
        ("missing.tar", FileNotFoundError, r'shard "missing.tar": cannot open it.*check the path'),
        ("*.tar", FileNotFoundError, "no file matches"),
        (".", FileNotFoundError, r"holds no .tar files.*\*\*"),
        ("a-{0..3.tar", ValueError, "unbalanced"),
        ("ftp://secret@host/a.tar", ValueError, '^"ftp://host/a.tar" has a scheme that is not supported'),
        ([], ValueError, "empty"),
        ("", ValueError, "empty"),
        (7, TypeError, "int"),
    ],
)
def test_a_bad_source_says_what_is_wrong(tmp_path, monkeypatch, source, kind, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind, match=words) as caught:
        tarfeed.open(source)
    assert isinstance(caught.value, tarfeed.Error) == (kind is FileNotFoundError)


def test_a_named_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.tar")
    with pytest.raises(tarfeed.Error, match="not a regular file"):
        tarfeed.open(tmp_path / "pipe.tar")


def test_a_dataset_is_a_sequence_that_survives_pickling_and_chdir(tmp_path, monkeypatch):
    write_numbers(tmp_path, [2, 3])
    monkeypatch.chdir(tmp_path)
    data = tarfeed.open("*.tar")
    assert list(pickle.loads(pickle.dumps(data))) == list(data)
    unread, pickled = tarfeed.open("*.tar"), pickle.dumps(data)
    monkeypatch.chdir("/")
    assert pickle.loads(pickled)[4]["cls"] == b"4"
    assert len(unread) == 5
    assert unread[2] == unread[-3] == {"__key__": "2", "__url__": "part-0001.tar", "cls": b"2"}
    with pytest.raises(IndexError):
        unread[5]


@pytest.mark.parametrize("style", ["ustar", "gnu", "pax", "oldgnu"])
def test_reads_what_gnu_tar_writes(tmp_path, style):
    deep = "/".join(["folder" * 6] * (4 if style == "ustar" else 12))
    files = {"a.txt": b"", "a.bin": os.urandom(70_000), f"{deep}/é 猫.seg.png": b"x" * 512}
    for name, data in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    os.link(tmp_path / "in/a.bin", tmp_path / "in/b.bin")
    os.symlink("a.bin", tmp_path / "in/c.bin")
    output_of(
        run("tar", f"--format={style}", "--sort=name", "-cf", tmp_path / "x.tar", "-C", tmp_path / "in", ".")
    )
    assert contents(tmp_path / "x.tar") == [
        ("a", {"bin": files["a.bin"], "txt": b""}),
        ("b", {"bin": files["a.bin"]}),
        ("c", {"bin": files["a.bin"]}),
        (f"{deep}/é 猫", {"seg.png": b"x" * 512}),
    ]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_agrees_with_webdataset(tmp_path):
    path = str(tmp_path / "x.tar")
    with webdataset.TarWriter(path) as writer:
        for n in range(30):
            writer.write({"__key__": f"v1.0/Item{n}", "cls": n, "Left.BIN": os.urandom(n * 300), "json": [n]})
    theirs = list(webdataset.WebDataset(path, shardshuffle=False))
    assert list(tarfeed.open(path)) == [{k: v for k, v in s.items() if k != "__local_path__"} for s in theirs]


def test_litter_is_no_sample(tmp_path):
    litter = ["README", ".DS_Store", "d/._a.jpg", "d/Thumbs.db", "__MACOSX/d/a.jpg", "__meta__/a.json", "a."]
    members = [("./d/a.jpg", b"1"), *((name, b"") for name in litter), ("d/a.cls", b"2")]
    assert contents(write_tar(tmp_path / "x.tar", members)) == [("d/a", {"jpg": b"1", "cls": b"2"})]


def test_scattered_members_join_and_a_returning_key_is_new(tmp_path):
    names = ["b.jpg", "a.jpg", "a.cls", "b.cls", "a.jpg", "a.cls"]
    path = write_tar(tmp_path / "x.tar", [(name, b"%d" % n) for n, name in enumerate(names)])
    assert contents(path) == [
        ("b", {"jpg": b"0", "cls": b"3"}),
        ("a", {"jpg": b"1", "cls": b"2"}),
        ("a", {"jpg": b"4", "cls": b"5"}),
    ]


@pytest.mark.parametrize("names", [["a.jpg", "a.cls", "a.JPG"], ["a.jpg", "a.cls", "b.jpg", "a.JPG"]])
def test_any_other_repeated_field_is_an_error(tmp_path, names):
    with pytest.raises(tarfeed.Error, match=r'sample "a": member "a.JPG" repeats'):
        tarfeed.open(write_tar(tmp_path / "x.tar", [(name, b"") for name in names]))


def test_joined_archives_keep_their_samples_and_links_apart(tmp_path):
    parts = [tar_bytes([link("a.txt", "b.txt"), ("b.txt", text)]) for text in (b"first", b"second")]
    (tmp_path / "x.tar").write_bytes(b"".join(parts))
    assert [fields["txt"] for _, fields in contents(tmp_path / "x.tar")] == [b"first"] * 2 + [b"second"] * 2


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([link("d/a.jpg", "../../b.jpg"), ("b.jpg", b"")], "which is not in it"),
        ([link("a.jpg", "b.jpg", tarfile.LNKTYPE)], "which is not in it"),
        ([link("a.jpg", "b.jpg"), link("b.jpg", "a.jpg")], "loop"),
    ],
)
def test_a_link_that_leads_nowhere_is_an_error(tmp_path, members, words):
    with pytest.raises(tarfeed.Error, match=words):
        tarfeed.open(write_tar(tmp_path / "x.tar", members))


def test_keys_that_are_not_utf8_stay_apart(tmp_path):
    names = ["caf\udce9", "caf\udce8"]
    path = write_tar(tmp_path / "x.tar", [(f"{name}.txt", b"") for name in names], tarfile.GNU_FORMAT)
    assert keys(path) == names
    assert next(iter(tarfeed.Loader(path, {}, batch_size=2)))["__key__"] == names


def zipped():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("a.txt", "x")
    return out.getvalue()


GOOD = tar_bytes([("a.bin", bytes(range(256)) * 8), ("b.bin", b"b")])
BAD_SHARDS = {
    'truncated at byte 1000, inside member "a.bin"': GOOD[:1000],
    "truncated at byte 2700, inside a header": GOOD[:2700],
    "damaged at byte 2560": GOOD[:2560] + b"X" + GOOD[2561:],
    "empty": b"",
    "web page": b"<!DOCTYPE html>" + b"<p>Sign in</p>" * 100,
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "a zip file": zipped(),
    "gzip data is truncated": gzip.compress(GOOD)[:-3],
    "compressed twice": gzip.compress(gzip.compress(GOOD)),
    "it is JSON": b'{"error": "no such file"}',
    "xz data is truncated": lzma.compress(GOOD)[:-20],
    "bzip2 data is damaged": bz2.compress(GOOD) + b"and more",
    "not a tar archive": b"id,label\n" * 100,
}


@pytest.mark.parametrize("words", BAD_SHARDS)
def test_a_bad_shard_is_named_with_its_fault(tmp_path, words):
    write_numbers(tmp_path, [1] * 12)
    (tmp_path / "part-0003.tar").write_bytes(BAD_SHARDS[words])
    (tmp_path / "part-0004.tar").write_bytes(b"")
    with pytest.raises(tarfeed.Error, match=words) as caught:
        tarfeed.open(tmp_path)
    assert pickle.loads(pickle.dumps(caught.value)).shard == str(tmp_path / "part-0003.tar")


def test_missing_end_blocks_warn_at_every_open(tmp_path, caplog):
    (tmp_path / "x.tar").write_bytes(GOOD[:2560])
    for _ in range(2):
        caplog.clear()
        assert keys(tmp_path) == ["a"]
        assert [(r.name, r.levelname) for r in caplog.records] == [("tarfeed", "WARNING")]
        assert "no end-of-archive blocks" in caplog.text


@pytest.mark.parametrize("copy", ["a.tar.gz", "a.tgz", "a.tar.zst"])
def test_a_shard_beside_its_compressed_copy_is_refused(tmp_path, read, copy):
    for name in ("a.tar", "A.tar"):
        write_tar(tmp_path / name, [("1.cls", b"1")])
    assert len(list(read(tmp_path))) == 2
    (tmp_path / copy).touch()
    for source in (tmp_path, f"{tmp_path}/a*", f"{tmp_path}/**/*"):
        with pytest.raises(tarfeed.Error, match=rf'a\.tar" and .*{copy}" look like copies'):
            read(source)
    assert len(list(read(f"{tmp_path}/*.tar"))) == 2


@pytest.mark.parametrize("sign", ["b.tar.aria2", "b.tar.part", "b.tar.crdownload"])
def test_a_folder_with_an_unfinished_download_is_refused(tmp_path, read, sign):
    write_tar(tmp_path / "a.tar", [("1.cls", b"1")])
    (tmp_path / "notes.txt.part").touch()
    assert len(list(read(tmp_path))) == 1
    (tmp_path / sign).touch()
    for source in (tmp_path, f"{tmp_path}/*.tar", f"{tmp_path}/*"):
        with pytest.raises(tarfeed.Error, match=f"{sign}.*a download is unfinished"):
            read(source)


def test_a_glob_lists_each_shard_once_and_hidden_folders_only_if_asked(tmp_path):
    for name in ("a", ".checkpoints"):
        (tmp_path / ".data" / name).mkdir(parents=True)
        write_tar(tmp_path / ".data" / name / "x.tar", [(f"{name.strip('.')}.cls", b"1")])
    assert keys(tmp_path / ".data/**/*") == keys(tmp_path / ".data/*/x.tar") == ["a"]
    assert keys(tmp_path / ".data/.c*/*.tar") == ["checkpoints"]


def test_file_urls_with_and_without_escapes(tmp_path):
    spaced, literal = (
        write_tar(tmp_path / f"a{gap}b.tar", [(f"{len(gap)}.cls", b"")]) for gap in (" ", "%41")
    )
    assert keys(spaced.as_uri()) == keys(f"file://localhost{spaced}") == ["1"]
    assert keys(literal.as_uri()) == keys(f"file://{literal}") == ["3"]
    write_numbers(tmp_path / "c%41d", [2])
    assert len(keys(f"file://{tmp_path}/c%41d/*.tar")) == 2


def test_a_deep_glob_passes_through_folders_without_shards(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a" / "b").mkdir(parents=True)
    write_tar(tmp_path / "a" / "b" / "x.tar", [("deep.cls", b"1")])
    assert keys(tmp_path / "**/*") == ["deep"]
    with pytest.raises(tarfeed.Error, match=r"holds no \.tar files"):
        keys(tmp_path / "*")
