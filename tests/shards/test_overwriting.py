"""Old and new shards never read as one set, whatever happens to their writer."""

import json
import os
import sys

import pytest
import tarfeed
from support import ROOT, TARFEED, command, counted, output_of, run, write_numbers


def write(pattern, numbers, **options):
    with tarfeed.ShardWriter(pattern, max_samples=2, **options) as writer:
        for number in numbers:
            writer.write({"__key__": str(number), "cls": number})


@pytest.fixture(scope="module")
def killer(tmp_path_factory):
    library = tmp_path_factory.mktemp("killer") / "killer.so"
    output_of(
        run("cc", "-Wall", "-Werror", "-shared", "-fPIC", ROOT / "tests/standin/die_at_step.c", "-o", library)
    )
    return library


@pytest.mark.parametrize("writer", ["ShardWriter", "pack"])
@pytest.mark.parametrize("seed", range(6))
def test_a_kill_at_any_step_leaves_the_old_set_the_new_set_or_a_refusal(tmp_path, killer, seed, writer):
    done = run(
        sys.executable,
        ROOT / "tests/support/killed_writers.py",
        tmp_path,
        seed,
        writer,
        env={"LD_PRELOAD": killer},
    )
    old, new, (*killed, last) = json.loads(output_of(done).splitlines()[-1]).values()
    assert len(killed) > 8 and last["status"] == 0 and new in last["views"]
    for step in [*killed, last]:
        assert all(view in (old, new, None) for view in step["views"]) and len(set(step["by name"])) < 2, step
    assert all(step["mended"] == new for step in killed)
    assert not old or old in killed[0]["views"]


@pytest.mark.parametrize(
    ("pattern", "taken", "others"),
    [
        ("a-%02d.tar", "a-07.tar", ["a-7.tar", "a-007.tar", "a-b-00.tar", "a-+1.tar", "a-00.tar.bak"]),
        ("%d0.tar", "1230.tar", ["0.tar", "010.tar"]),
        ("p%d/x.tar", "p3/x.tar", ["p4/y.tar", "p05/x.tar"]),
        ("s-1%02d.tar", "s-103.tar", ["s-1100.tar"]),
        ("one.tar", "one.tar", ["one.tar.gz"]),
    ],
)
def test_only_the_patterns_own_shards_are_in_the_way_and_are_replaced(tmp_path, pattern, taken, others):
    for name in [taken, *others]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("old")
    with pytest.raises(tarfeed.Error, match=f'{taken}" exists already.*overwrite=True'):
        write(tmp_path / pattern, [1])
    write(tmp_path / pattern, [1], overwrite=True)
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {pattern.replace("%02d", "00").replace("%d", "0"), *others}


def test_a_set_can_be_rewritten_from_itself_and_an_exception_keeps_it(tmp_path, caplog):
    folder = write_numbers(tmp_path / "data", [3, 3, 3])
    command("index", folder)
    before = sorted(os.listdir(folder))
    with pytest.raises(ZeroDivisionError):
        write(folder / "part-%04d.tar", (n for n in range(9) if 1 / (n - 5)), overwrite=True)
    assert sorted(os.listdir(folder)) == before and "last 5 samples were not written" in caplog.text
    write(
        folder / "part-%04d.tar", (int(it["cls"]) for it in tarfeed.stream(folder).slice(6)), overwrite=True
    )
    assert sorted(os.listdir(folder)) == ["part-0000.tar", "part-0001.tar"]
    command("pack", folder, folder / "part-%04d.tar", "--overwrite")
    assert sorted(os.listdir(folder)) == ["part-0000.tar", "part-0000.tar.tfi"]
    assert counted(tarfeed.open(folder)) == [6, 7, 8]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_writer_of_one_pattern_is_refused(tmp_path, overwrite):
    source = write_numbers(tmp_path / "in", [1])
    with tarfeed.ShardWriter(tmp_path / "%d.tar") as first:
        with pytest.raises(tarfeed.Error, match="another writer"):
            write(tmp_path / "%d.tar", [2], overwrite=overwrite)
        assert (
            "another writer"
            in run(TARFEED, "pack", source, tmp_path / "%d.tar", *["--overwrite"] * overwrite).stderr
        )
        write(tmp_path / "other-%d.tar", [3])
        first.write({"__key__": "1", "cls": 1})
    assert counted(tarfeed.open(tmp_path)) == [1, 3]


def test_manifests_of_old_shards_do_not_outlive_them(tmp_path):
    for name in ("train", "val"):
        write(tmp_path / f"{name}-%d.tar", range(4))
        command("index", f"{tmp_path}/{name}-*", "--manifest", tmp_path / f"{name}.json")
    for shard in tmp_path.glob("train-*.tar"):
        shard.unlink()
    write(tmp_path / "train-%d.tar", range(6))
    assert [path.name for path in tmp_path.glob("*.json")] == ["val.json"]
    (tmp_path / "sizes.json").write_text('{"val-0.tar": 2}')
    with pytest.raises(tarfeed.Error, match=r"sizes\.json.* lists the old shards"):
        write(tmp_path / "val-%d.tar", [1], overwrite=True)
    assert len(tarfeed.open(tmp_path / "val.json")) == 4


def test_the_only_copy_of_the_data_outlives_a_failure(tmp_path):
    folder = write_numbers(tmp_path / "data", [1] * 4)
    (folder / "part-0001.tar.tfi").mkdir()
    done = run(TARFEED, "pack", folder, folder / "part-%04d.tar", "--overwrite", "--max-samples", 1)
    (drafts,) = folder.glob(".tarfeed-*")
    assert drafts.name in done.stderr and counted(tarfeed.open(f"{drafts}/*.tar")) == [0, 1, 2, 3]
    (draft := folder / ".draft-part-0003.tar").touch()
    with (
        pytest.raises(tarfeed.Error, match="hidden names"),
        tarfeed.ShardWriter(folder / "part-%04d.tar", overwrite=True),
    ):
        tarfeed.open(folder)
    assert draft.exists()
