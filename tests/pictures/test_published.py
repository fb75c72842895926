"""Odd but whole pictures and values, as published data sets have them, beside Pillow and torch."""

import io
import pickle
import re

import numpy as np
import pytest
import tarfeed
import tifffile
import torch
from PIL import Image
from support import TARFEED, command, encode, photo, run, run_python, tar_bytes, write_tar

PHOTO = photo(0, 150, 100)
JPEG, RESTARTS = encode(PHOTO, quality=90), encode(PHOTO, quality=90, restart_marker_rows=1)


def padded(data, filler=bytes(12)):
    header, scan = data.split(b"\xff\xda")
    return header + b"\xff\xda" + re.sub(rb"\xff[\xd1\xd4]", lambda marker: filler + marker[0], scan)


def planes_in_tiles(values=np.asarray(PHOTO), photometric="rgb", **options):  # noqa: B008
    planes, file = np.moveaxis(values, 2, 0), io.BytesIO()
    tifffile.imwrite(file, planes, photometric=photometric, planarconfig="separate", tile=(64, 64), **options)
    return file.getvalue()


# Colours that do not change are coded as zeros, with which many of its intervals end.
COLOURLESS = encode(PHOTO.convert("L").convert("RGB"), subsampling=0, restart_marker_blocks=1)
assert re.search(rb"[^\xff]\0\xff[\xd1\xd4]", COLOURLESS.split(b"\xff\xda")[1])

WHOLE = {
    "padding before restart markers": padded(RESTARTS),
    "two zeros before restart markers": padded(encode(PHOTO, quality=100, restart_marker_blocks=1), bytes(2)),
    "padding after coded zeros": padded(COLOURLESS),
    "no end marker": JPEG[:-2] + bytes(64),
    "no end marker after restarts": RESTARTS[:-2] + bytes(64),
    "Adobe's code for four colours": JPEG[:2] + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x02" + JPEG[20:],
    "no end chunk": encode(PHOTO, "PNG")[:-12],
    "half an end chunk": encode(PHOTO, "PNG")[:-5],
    "animated WebP": encode(PHOTO, "WEBP", save_all=True, append_images=[photo(1, 150, 100)]),
    "AVIF": encode(PHOTO, "AVIF", speed=10),
    "JPEG 2000": encode(PHOTO, "JPEG2000"),
    "JPEG in TIFF": encode(PHOTO.convert("YCbCr"), "TIFF", compression="jpeg"),
    "fax": encode(PHOTO.convert("1"), "TIFF", compression="group3"),
    "lowest bit first": encode(PHOTO.convert("1"), "TIFF", compression="packbits", tiffinfo={266: 2}),
    "planes in tiles": planes_in_tiles(),
    "planes in tiles of a BigTIFF": planes_in_tiles(bigtiff=True, compression="zlib"),
    "inks in tiles": planes_in_tiles(np.asarray(PHOTO.convert("CMYK")), "separated"),
    "palette in a BigTIFF": encode(PHOTO.quantize(16), "TIFF", big_tiff=True),
}


def as_stored(file, size=(100, 150), **settings):
    spec = tarfeed.Image(size=size, crop="none", layout="hwc", **settings)
    return tarfeed.Loader(tarfeed.from_rows([{"jpg": file}]), (spec,), batch_size=1).read()[0][0]


@pytest.mark.parametrize("kind", WHOLE)
def test_a_whole_picture_is_what_pillow_reads_and_a_cut_one_is_bad(kind):
    file = WHOLE[kind]
    expected = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    assert np.array_equal(as_stored(file), expected)
    assert np.array_equal(tarfeed.from_rows([{"jpg": file}]).decode()[0]["jpg"], expected)
    with pytest.raises(tarfeed.Error, match='field "jpg"'):
        as_stored(file[: len(file) // 2])


def test_what_only_looks_like_those_is_still_bad():
    progressive, tiled = encode(PHOTO, progressive=True), encode(PHOTO, "JPEG2000", tile_size=(64, 64))
    for file, cause in [
        (JPEG[:-6], "truncated"),
        (RESTARTS[: RESTARTS.index(b"\xff\xd2")] + b"\n" * 12, "truncated"),
        (tiled[: tiled.rindex(b"\xff\x90") + 2], "truncated"),
        (JPEG[:-99] + bytes(4096), "truncated"),
        (progressive[: progressive.rindex(b"\xff\xda")], "truncated"),
        (padded(RESTARTS, b"\x17" * 12), "damaged"),
    ]:
        with pytest.raises(tarfeed.Error, match=cause):
            as_stored(file, size=8)


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">", "compression": "zlib"}])
@pytest.mark.parametrize(
    ("bands", "dtype", "photometric"), [(13, "u2", "minisblack"), (2, "f4", "minisblack"), (5, "u2", "rgb")]
)
def test_bands_in_tiles_of_their_own_keep_their_values(bands, dtype, photometric, options):
    values = np.random.default_rng(0).integers(0, 65535, (100, 150, bands)).astype(dtype)
    extra = ["unspecified"] * (bands - (3 if photometric == "rgb" else 1))
    file = planes_in_tiles(values, photometric, extrasamples=extra, **options)
    assert np.array_equal(tarfeed.from_rows([{"tif": file}]).decode(images="stored")[0]["tif"], values)
    if photometric == "rgb":
        assert np.allclose(as_stored(file, dtype="float32"), values[..., :3] / 65535, atol=1e-6)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_rare_picture_is_turned_as_a_common_one(orientation):
    scan, size = PHOTO.convert("1"), (100, 150) if orientation < 5 else (150, 100)
    rare, common = (
        encode(scan, "TIFF", compression=it, tiffinfo={274: orientation}) for it in ("group4", "raw")
    )
    assert np.array_equal(as_stored(rare, size), as_stored(common, size))
    assert np.array_equal(as_stored(rare, exif=False), np.asarray(scan.convert("RGB")))


def test_any_picture_field_is_found_and_a_missing_decoder_is_named(tmp_path):
    members = [
        ("0.gif", encode(PHOTO, "GIF")),
        ("1.jfif", JPEG),
        ("2.avif", WHOLE["AVIF"]),
        ("3.TIF", WHOLE["fax"]),
    ]
    shard = write_tar(tmp_path / "x.tar", members)
    assert len(tarfeed.Loader(shard, (tarfeed.Image(size=8),), batch_size=4).read()[0]) == 4
    assert "all 4 samples" in command("verify", shard)
    done = run_python("sys.modules['PIL'] = None; tarfeed.open(sys.argv[1]).decode()[2]", shard)
    assert "Pillow, which is missing; run `pip install pillow`" in done.stderr


def test_specs_read_torchs_files_and_whole_floats_but_no_pickles(tmp_path):
    torch.save({"latent": (latent := torch.arange(6.0).reshape(2, 3)), "label": 7}, file := io.BytesIO())
    members = {
        "pth": file.getvalue(),
        "cls": b"3.0",
        "cls2": b"1.200000e+01\n",
        "pt": b"ol\xc3\xa1",
        "pyd": pickle.dumps([1]),
    }
    data = tarfeed.open(write_tar(tmp_path / "x.tar", [(f"0.{name}", it) for name, it in members.items()]))
    specs = (
        tarfeed.Array("pth", "latent"),
        tarfeed.Int("pth", "label"),
        tarfeed.Int("cls"),
        tarfeed.Int("cls2"),
        tarfeed.Text("pt"),
    )
    array, *others = tarfeed.Loader(data, specs, batch_size=1).read()
    assert np.array_equal(array[0], latent) and [column[0] for column in others] == [7, 3, 12, "olá"]
    assert tarfeed.from_rows([{"cls": b"3.0"}]).decode()[0]["cls"] == 3
    with pytest.raises(tarfeed.Error, match="allow_pickle"):
        data.column(tarfeed.Array("pyd"))
    with pytest.raises(tarfeed.Error, match="not a whole number"):
        tarfeed.from_rows([{"cls": b"3.5"}]).column(tarfeed.Int("cls"))


CLASSES = {
    name: [(f"{name}_{n}.JPEG", encode(photo(n + len(name), 16, 16))) for n in range(3)]
    for name in ("owl", "bear")
}


@pytest.mark.parametrize(
    "members",
    [
        [(f"{name}.tar", tar_bytes(files)) for name, files in CLASSES.items()],
        [(f"./set/train/{name}/{path}", file) for name, files in CLASSES.items() for path, file in files],
    ],
    ids=["archives", "folders"],
)
def test_one_pack_labels_an_archive_of_classes(tmp_path, members):
    command("pack", source := write_tar(tmp_path / "all.tar", members), tmp_path / "out")
    assert (tmp_path / "out/classes.txt").read_text() == "bear\nowl\n"
    expected = [(label, file) for label, name in enumerate(sorted(CLASSES)) for _, file in CLASSES[name]]
    assert [(int(it["cls"]), it["jpeg"]) for it in tarfeed.open(tmp_path / "out")] == expected

    source.write_bytes(source.read_bytes().rstrip(b"\0")[:-600])
    for layout in ([], ["--layout", "classes"]):
        assert run(TARFEED, "pack", source, tmp_path / "cut", *layout).returncode == 1


def test_no_class_of_an_archive_is_lost_and_no_shard_is_taken_for_one(tmp_path):
    def packed(data, *options):
        (source := tmp_path / "all.tar").write_bytes(data)
        command("pack", source, tmp_path / "out", "--overwrite", *options)
        return [(it["__key__"], int(it.get("cls", -1))) for it in tarfeed.open(tmp_path / "out")]

    def folders(*names):
        return [(f"{name}/1.jpg", JPEG) for name in names]

    joined = tar_bytes(folders("__background__", "b")) + tar_bytes(folders("c"))
    assert [label for _, label in packed(joined)] == [0, 1, 2]
    inner = [
        ("a.tar", tar_bytes([("1.jpg", JPEG)])),
        ("b.tar", tar_bytes([])),
        ("c.tar", tar_bytes([("1.jpg", JPEG)])),
    ]
    assert packed(tar_bytes(inner)) == [("a/1", 0), ("c/1", 2)]
    with_note = tar_bytes([("README.md", b"?"), *folders("r/a", "r/b")])
    assert packed(with_note, "--layout", "classes") == [("a/1", 0), ("b/1", 1)]
    pairs = [(f"{name}/1.{ending}", JPEG) for name in "ab" for ending in ("jpg", "png")]
    assert packed(tar_bytes(pairs)) == [("a/1", -1), ("b/1", -1)]


@pytest.mark.parametrize("odd", [".", "cat", "cat/a.jpg"])
def test_an_archive_that_no_folder_could_hold_is_refused(tmp_path, odd):
    source = write_tar(tmp_path / "x.tar", [(name, JPEG) for name in (odd, "cat/a.jpg", "cat/b.jpg")])
    done = run(TARFEED, "pack", source, tmp_path / "out", "--layout", "classes")
    assert done.returncode == 1 and f'"{odd}"' in done.stderr and "unpack it" in done.stderr


def test_other_layouts_get_a_remedy_that_works(tmp_path, read):
    def keys(source):
        return tarfeed.Loader(read(source), {"x": tarfeed.Image(size=8)}, batch_size=9).read()["__key__"]

    dotted = write_tar(
        tmp_path / "dotted.tar", [(f"train/{name}.{n}.jpg", JPEG) for name in CLASSES for n in range(2)]
    )
    with pytest.raises(tarfeed.Error, match="pack --layout last-dot"):
        keys(dotted)
    command("pack", "--layout", "last-dot", dotted, tmp_path / "out")
    assert keys(tmp_path / "out") == ["bear_0", "bear_1", "owl_0", "owl_1"]

    with pytest.raises(tarfeed.Error, match=r"archive of archives.*tarfeed pack"):
        keys(write_tar(tmp_path / "nested.tar", [("owl.tar", tar_bytes(CLASSES["owl"]))]))
    for number, start in enumerate(range(0, dotted.stat().st_size, 20_000)):
        (tmp_path / f"x.tar.{number:03}").write_bytes(dotted.read_bytes()[start : start + 20_000])
    with pytest.raises(tarfeed.Error, match=r"split archive.*`cat`"):
        keys(tmp_path / "x.tar.0*")
