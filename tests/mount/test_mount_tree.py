"""What a real mount shows."""

import bz2
import errno
import gzip
import lzma
import mmap
import os
import random
import re
import stat
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import tarfeed
import zstandard
from mounts import expected_tree, flattened, read_tree
from support import encode, link, output_of, photo, run, tar_bytes, write_tar

LAYOUTS = pytest.mark.parametrize(
    "layout",
    [{}, {"merge": True}, {"file_names": True}, {"merge": True, "file_names": True}],
    ids=lambda layout: "+".join(layout) or "plain",
)


def files_in(folder):
    return {path: data for path, data in flattened(read_tree(folder)) if isinstance(data, bytes)}


def write_sparse(folder, *options):
    with (folder / "holes.bin").open("wb") as file:
        for piece in range(40):
            file.seek(20_000 + piece * 50_000)
            file.write(b"piece %d" % piece * 700)
        file.truncate(2_500_001)
    name = f"sparse{len(options)}.tar"
    output_of(run("tar", "--sparse", "--hole-detection=raw", *options, "-cf", name, "holes.bin", cwd=folder))
    assert (folder / name).stat().st_size < 1_000_000
    return folder / name


def write_every_kind(folder):
    plain = tar_bytes(
        [("a.txt", b"one"), ("a.Seg.PNG", b"two"), ("cats/b.txt", b""), ("cats/x/c.bin", bytes(700))]
    )
    litter = [("._a.txt", b"x"), ("README", b"x"), ("__meta__/a.txt", b"x"), ("./größe/名.txt", b"kept")]
    links = [("t.txt", b"target"), link("s.txt", "t.txt"), link("h.txt", "t.txt", tarfile.LNKTYPE)]
    contents = {
        "plain.tar": plain,
        "gnu.tar": tar_bytes([("long" * 40 + "/" + "name" * 40 + ".txt", b"far")], tarfile.GNU_FORMAT),
        "litter.tar": tar_bytes(litter),
        "links.tar": tar_bytes(links),
        "scattered.tar": tar_bytes([("a.x", b"1"), ("b.x", b"2"), ("a.y", b"3"), ("b.y", b"4")]),
        "joined.tar": plain + plain,
        "endless.tar": plain[:1024],
        "empty.tar": tar_bytes([]),
        "gzip.tgz": gzip.compress(plain),
        "zstd.tar.zst": zstandard.compress(plain),
        "xz.tar.xz": lzma.compress(plain),
        "bzip2.TAR.BZ2": bz2.compress(plain),
        "lines.jsonl": b'\xef\xbb\xbf{"a": 1}\r\n\r\n[2]',
        "more.jsonl.gz": gzip.compress(b'{"b": 3}\n'),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    sparse = [
        write_sparse(folder, "--format=gnu"),
        write_sparse(folder, "--format=pax", "--sparse-version=1.0"),
    ]
    return [folder / name for name in contents] + sparse


@LAYOUTS
def test_every_kind_of_shard_shows_what_open_gives(tmp_path, view, layout):
    shards = write_every_kind(tmp_path)
    with tarfeed.mount(shards, view, **layout):
        found = read_tree(view)
    assert list(flattened(found)) == list(flattened(expected_tree(shards, **layout)))
    assert sum(isinstance(it, bytes) for _, it in flattened(found)) == 43


def test_awkward_keys_get_their_documented_names(tmp_path, view):
    shown = {
        "twice.txt": "twice/txt",
        "both/inner.txt": "both/inner/txt",
        "both.txt": "both/txt",
        "both/txt.cls": "both/txt~2/cls",
        "../up.txt": "%2E%2E/up/txt",
        "%2E/real.txt": "%2E/real/txt",
        "x/./here.txt": "x/%2E/here/txt",
        "/etc//passwd.txt": "%2F/etc/%2F/passwd/txt",
        "caf\udce9.txt": "caf%E9~2/txt",
        "caf%E9.txt": "caf%E9/txt",
        "twice~2.txt": "twice~2/txt",
        "dots..": "dots/%2E",
        "dots...": "dots/%2E%2E",
        "né\0l.t\0t": "né%NULl/t%NULt",
        "new\nline.txt": "new\nline/txt",
    }
    members = [(name, path.encode()) for name, path in shown.items()] + [("twice.txt", b"twice~3/txt")]
    with tarfeed.mount(write_tar(tmp_path / "x.tar", members), view, merge=True):
        assert files_in(view) == {data.decode(): data for _, data in members}


@LAYOUTS
def test_long_names_keep_their_ends_and_stay_apart(tmp_path, view, layout):
    keys = [f"{'é' * 150}{n}{'ü' * 150}" for n in range(3)] + ["k" * 255, "other", "k" * 255]
    members = [
        (f"{key}.{field}", b"%d%c" % (n, field[-1].encode()))
        for n, key in enumerate(keys)
        for field in ("jpg", "f" * 300)
    ]
    shard = write_tar(tmp_path / "x.tar", members)
    with tarfeed.mount(shard, view, **layout):
        found = files_in(view)
    assert list(found.values()) == [data for _, data in members]
    assert max(len(part.encode()) for path in found for part in path.split("/")) == 255
    assert [path[-3:] for path in found] == ["jpg", "fff"] * 6
    first, *_, last = [path.split("/")[-2] for path in found]
    assert re.fullmatch("é{80}~H[0-9A-F]{16}~ü{30}", first) and last.endswith("kkk~2")


def test_shards_are_named_without_their_extensions(tmp_path, view):
    names = [
        "a/train.tar",
        "b/train.tar.gz",
        "train~2.tgz",
        "laion.v2.007.tar",
        "part.001",
        "data.bin",
        "...tar",
    ]
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_tar(tmp_path / name, [("k.n", b"%d" % number)])
    with tarfeed.mount([tmp_path / name for name in [*names, names[0]]], view):
        found = {name: int(tree["k"]["n"]) for name, tree in read_tree(view).items()}
    shown = ["train", "train~3", "train~2", "laion.v2.007", "part.001", "data", "%2E%2E"]
    assert found == dict(zip(shown, range(7), strict=True)) | {"train~4": 0}


def write_random_shards(folder, draws):
    parts = ["a", "b", "a~2", "txt", "a~3", "..", ".", "", "%2E", "\udcff", "%FF", "a.txt"]
    bases = [part for part in parts if part and "." not in part]
    shards = []
    for shard in range(4):
        archives = b""
        for _ in range(40):
            key = "/".join([*draws.choices(parts, k=draws.randrange(3)), draws.choice(bases)])
            sizes = [draws.choice([0, 1, 511, 4096, draws.randrange(300_000)]) for _ in range(2)]
            fields = draws.sample(["txt", "a", "b.c"], draws.randint(1, 2))
            archives += tar_bytes([(f"{key}.{it}", draws.randbytes(sizes.pop())) for it in fields])
        (folder / str(shard)).mkdir()
        shards.append(folder / str(shard) / f"{draws.choice('ab')}.tar")
        shards[-1].write_bytes(gzip.compress(archives, 1) if shard == 2 else archives)
    return [*shards, write_sparse(folder)]


def try_at_random(view, everything, draws):
    for path, expected in draws.choices(everything, k=400):
        path, kind = f"{view}/{path}", draws.randrange(4)
        if kind == 0:
            status = os.stat(path)
            size = None if stat.S_ISDIR(status.st_mode) else status.st_size
            assert size == (None if isinstance(expected, dict) else len(expected))
        elif isinstance(expected, dict):
            name = draws.choice(["a", "txt", "a~2", "a~4", "%2F", "none", "A"])
            assert os.listdir(path) == list(expected) and os.path.exists(f"{path}/{name}") == (
                name in expected
            )
        else:
            start, count = draws.randrange(len(expected) + 10), draws.randrange(200_000)
            # O_DIRECT hands the server exactly this range, where the page cache would round it.
            file = os.open(path, os.O_RDONLY | (os.O_DIRECT if kind == 1 else 0))
            if kind == 2 and expected:
                with mmap.mmap(file, 0, prot=mmap.PROT_READ) as mapped:
                    assert mapped[start : start + count] == expected[start : start + count]
            else:
                assert os.pread(file, count, start) == expected[start : start + count]
            os.close(file)


@LAYOUTS
@pytest.mark.parametrize("seed", range(2))
def test_random_operations_on_several_threads_agree_with_a_model(tmp_path, view, layout, seed):
    shards = write_random_shards(tmp_path, random.Random(seed))
    everything = list(flattened(expected_tree(shards, **layout)))
    everything += [it for it in everything if "holes" in it[0]] * 10
    with tarfeed.mount(shards, view, **layout), ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: try_at_random(view, everything, random.Random(f"{seed} {n}")), range(6)))


@pytest.mark.parametrize("merge", [False, True])
def test_inode_numbers_are_distinct_and_do_not_depend_on_what_came_first(tmp_path, view, merge):
    shards = write_every_kind(tmp_path)
    paths = ["", *dict(flattened(expected_tree(shards, merge)))]
    with tarfeed.mount(shards, view, merge=merge):
        numbers = {path: (view / path).stat().st_ino for path in reversed(paths)}
    with tarfeed.mount(shards, view, merge=merge):
        listed = output_of(run("find", view, "-printf", "%P\t%i\n")).splitlines()
        deep = "cats/x" if merge else "plain/cats/x"
        dots = output_of(run("ls", "-afi", view / deep)).split()
    assert sorted(listed) == sorted(f"{path}\t{number}" for path, number in numbers.items())
    assert len(set(numbers.values())) == len(paths)
    assert dots[:4] == [str(numbers[deep]), ".", str(numbers[deep[:-2]]), ".."]


@pytest.mark.parametrize("kind", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_files_have_their_members_times(tmp_path, view, kind):
    times = [1_700_000_000, 0, -86_400, 9_000_000_000, 7, 7, 7]
    times += [1_700_000_000.25, -1.5] if kind == tarfile.PAX_FORMAT else []
    members = [tarfile.TarInfo(f"{n}.txt") for n in range(len(times))]
    for member, time in zip(members, times, strict=True):
        member.mtime = time
    shard = write_tar(tmp_path / "x.tar", [link("link.txt", "0.txt"), *members], kind)
    (tmp_path / "lines.jsonl").write_text("1\n")
    os.utime(shard, (0, 1000))
    os.utime(tmp_path / "lines.jsonl", (0, 2000))
    for _ in ("scanned", "from the cached index"):
        with tarfeed.mount([shard, tmp_path / "lines.jsonl"], view):
            assert [(view / f"x/{n}/txt").stat().st_mtime for n in range(len(times))] == times
            others = ["", "x", "x/0", "x/link/txt", "lines/000000000/json"]
            assert [(view / it).stat().st_mtime for it in others] == [2000, 1000, times[0], times[0], 2000]


def test_long_listings_come_whole_and_in_order(tmp_path, view):
    (tmp_path / "rows.jsonl").write_text("".join(f"{n}\n" for n in range(50_000)))
    wide = write_tar(tmp_path / "wide.tar", [(f"cat.{n}.jpg", b"") for n in range(3000)], tarfile.GNU_FORMAT)
    with tarfeed.mount([tmp_path / "rows.jsonl", wide], view):
        assert (view / "rows/000049999/json").read_bytes() == b"49999"
        assert os.listdir(view / "rows") == [f"{n:09}" for n in range(50_000)]
        assert os.listdir(view / "wide/cat") == [f"{n}.jpg" for n in range(3000)]
        found = os.statvfs(view)
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert 0 <= found.f_blocks * found.f_frsize - stored < found.f_frsize
    assert (found.f_files, found.f_bavail, found.f_namemax) == (3 + 100_000 + 3001, 0, 255)


def test_nothing_can_be_written(ten, view):
    sample = view / "part-0000/1"
    attempts = [
        lambda: (sample / "cls").open("r+b"),
        lambda: (sample / "new").touch(),
        lambda: (view / "new").mkdir(),
        lambda: (sample / "cls").unlink(),
        lambda: (sample / "cls").chmod(0o600),
        lambda: (sample / "link").symlink_to("cls"),
        lambda: sample.rename(view / "moved"),
        lambda: os.truncate(sample / "cls", 0),
        lambda: os.utime(sample),
    ]
    with tarfeed.mount(ten, view):
        for attempt in attempts:
            with pytest.raises(OSError) as raised:
                attempt()
            assert raised.value.errno == errno.EROFS


def test_image_folder_reads_it_with_workers(tmp_path, view):
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder
    from torchvision.transforms.functional import pil_to_tensor

    pictures = {f"{'dogs' if n % 3 else 'cats'}/{n}.png": photo(n, 20, 20) for n in range(9)}
    members = [(name, encode(picture, "PNG")) for name, picture in pictures.items()]
    shards = [write_tar(tmp_path / f"{half}.tar", members[half::2]) for half in range(2)]
    with tarfeed.mount(shards, view, merge=True, file_names=True):
        data = ImageFolder(view, pil_to_tensor)
        loader = DataLoader(data, None, num_workers=2, multiprocessing_context="fork")
        found = [(pixels.tolist(), data.classes[label]) for pixels, label in loader]
    assert found == [(pil_to_tensor(pictures[name]).tolist(), name[:4]) for name in sorted(pictures)]


def test_diff_and_cp_agree_with_what_gnu_tar_unpacks(photos, tmp_path, view):
    for shard in photos.iterdir():
        layout = rf"--transform=s,\(.*\)\.,{shard.stem}/\1/,"
        (tmp_path / "unpacked").mkdir(exist_ok=True)
        output_of(run("tar", "-xf", shard, layout, "-C", tmp_path / "unpacked"))
    with tarfeed.mount(photos, view):
        output_of(run("diff", "-r", view, tmp_path / "unpacked"))
        for flag in ("-r", "-a"):
            assert run("cp", flag, view, tmp_path / flag).stderr == ""
            output_of(run("diff", "-r", tmp_path / flag, tmp_path / "unpacked"))
        assert output_of(run("grep", "-rlx", "--include=cls", "42", ".", cwd=view)) == "./photos-2/042/cls\n"
    assert len(files_in(tmp_path / "-r")) == 120
