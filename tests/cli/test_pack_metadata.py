"""`pack` with tables of metadata, and with class folders of sound and video."""

import json
import shutil

import pytest
import tarfeed
from support import TARFEED, command, run

CLEAN = 'file_name,text,score,count,id,good\na.jpg,"café, ""one""",0.5,1,007,true\nsub/b.jpg,"two\nlines",2.0,,12,false\n'
ROWS = {
    "a": {"file_name": "a.jpg", "text": 'café, "one"', "score": 0.5, "count": 1, "id": "007", "good": True},
    "sub/b": {
        "file_name": "sub/b.jpg",
        "text": "two\nlines",
        "score": 2.0,
        "count": None,
        "id": "12",
        "good": False,
    },
}
SEMICOLONS = 'file_name;text;score;count;id;good\na.jpg;"café, ""one""";0,5;1;007;TRUE\nsub/b.jpg;"two\nlines";2;;12;FALSE\n'
HEADER, BODY = CLEAN.split("\n", 1)


def folder_with(tmp_path, files):
    for name, content in files.items():
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "in"


def packed(tmp_path, files, *options):
    command("pack", folder_with(tmp_path, files), tmp_path / "out", *options)
    samples = tarfeed.open(tmp_path / "out").decode(None)
    return {it["__key__"]: {name: it[name] for name in it if not name.startswith("__")} for it in samples}


PICTURES = {"a.jpg": b"A", "sub/b.jpg": b"B"}
TABLES = {
    "clean": CLEAN,
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t").replace("0,5", "0.5"),
    "empty rows": f"\n,,,,,\n{HEADER}\n\n,,,,,\n{BODY},,,,,\n\n",
    "letter case": f"{HEADER.upper()}\n{BODY}",
    "title": f'"Captions, by file",,,,,\nImage\nsaved on a 5" disk\n\n{CLEAN}',
    "spaces and empty columns": CLEAN.replace("score,", " score ,")
    .replace("good", "good,,")
    .replace("true", "true,,"),
    "words and blanks": CLEAN.replace("file_name", "File Name").replace("2.0,,", "2.0,#N/A,"),
    "joined": CLEAN + CLEAN,
    "row numbers": f",{HEADER}\n0,{BODY}".replace("\nsub", "\n1,sub"),
}


@pytest.mark.parametrize("form", [*TABLES, "lines"])
def test_a_table_as_it_is_saved_gives_each_file_its_row(tmp_path, form):
    lines = "\ufeff" + "".join(json.dumps(row) + "\r\n\r\n" for row in ROWS.values())
    table = {"Metadata.CSV": TABLES[form]} if form in TABLES else {"metadata.jsonl": lines}
    samples = packed(tmp_path, PICTURES | table | {"README.md": "notes"})
    assert repr(samples) == repr(
        {key: {"jpg": PICTURES[f"{key}.jpg"], "json": row} for key, row in ROWS.items()}
    )


@pytest.mark.parametrize(
    "name", ["sub/b.jpg", "./sub/b.jpg", "sub\\b.jpg", "b.jpg", "b", "in/sub/b.jpg", "{}/in/sub/b.jpg"]
)
def test_a_table_elsewhere_may_name_a_file_in_any_clear_way(tmp_path, name):
    (table := tmp_path / "rows.tsv").write_text(f"n\tPath\n1\ta.jpg\n2\t{name.format(tmp_path)}\n")
    samples = packed(tmp_path, PICTURES, "--metadata", table)
    assert [(sample["jpg"], sample["json"]["n"]) for sample in samples.values()] == [(b"A", 1), (b"B", 2)]


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ('file_name, text\na.jpg, "a ""b"""\nb.jpg, c\n', ['a "b"', "c"]),
        ('path\ttext\na.jpg\t"Hi," he said\nb.jpg\t"Yes\n', ['"Hi," he said', '"Yes']),
        ("image,text\na.jpg,file\nb.jpg,path\n", ["file", "path"]),
    ],
)
def test_text_stays_as_it_was_meant(tmp_path, table, texts):
    assert [
        it["json"]["text"] for it in packed(tmp_path, PICTURES | {"metadata.csv": table}).values()
    ] == texts


def test_one_folder_of_sounds_and_sounds_in_two_formats_are_no_classes(tmp_path):
    assert packed(tmp_path / "one", {"wavs/1.wav": "a"}) == {"wavs/1": {"wav": b"a"}}
    pairs = {f"{folder}/1.{ending}": "" for folder in "ab" for ending in ("flac", "wav")}
    assert list(packed(tmp_path / "two", pairs).values()) == [{"flac": b"", "wav": b""}] * 2


def test_rows_join_classes_companions_and_their_own_folders(tmp_path):
    table = "file_name,n\n1.wav,{}\n"
    files = {
        "cat/1.wav": "",
        "cat/metadata.csv": table.format(5),
        "dog/1.wav": "",
        "dog/metadata.csv": table.format(6),
    }
    samples = packed(tmp_path / "classes", files)
    assert [(sample["cls"], sample["json"]["n"]) for sample in samples.values()] == [(0, 5), (1, 6)]
    files = {"images/1.jpg": "", "images/1.json": "[1]", "metadata.csv": "file_name,n\nimages/1.jpg,5"}
    (sample,) = packed(tmp_path / "companions", files).values()
    assert sample == {"jpg": b"", "json": [1], "metadata.json": {"file_name": "images/1.jpg", "n": 5}}


@pytest.mark.parametrize(
    ("name", "table", "words"),
    [
        (
            "metadata.csv",
            "Title\n\nfile_name,t\na.jpg,x\n\nc.jpg,y",
            'line 6 names "c.jpg", which is not in the folder',
        ),
        ("metadata.csv", "file_name,t\na.jpg,x", 'b.jpg" has no row'),
        ("metadata.csv", "file_name,t\na.jpg,x\na.jpg,y", 'line 3 describes "a.jpg", and so does line 2'),
        ("metadata.csv", "file_name,t\na.jpg,one, two", 'line 2 has "two" in a column with no name'),
        ("metadata.csv", "file_name,t,T\na.jpg,x,y", 'two columns named "t"'),
        ("metadata.csv", "file_name;n\na.jpg;1,250\nb.jpg;7", "not clear which number"),
        ("metadata.csv", "file_name;n\na.jpg;7\nb.jpg;1.250", 'line 3 has "1.250" in column "n"'),
        ("metadata.csv", 'file_name,n\na.jpg,"1,250.5"\nb.jpg,7', "not clear which number"),
        ("metadata.csv", "file_name,n\na.jpg,(1.5)\nb.jpg,7", "not clear which number"),
        ("metadata.csv", "file_name,t\na.jpg,café".encode("cp1252"), "line 2 is not UTF-8"),
        ("metadata.csv", "a.jpg,x\nb.jpg,y", "call that one file_name"),
        ("metadata.csv", "file_name\tn\na.jpg\t3,10\nb.jpg\t7", "not clear which number"),
        ("metadata.csv", 'file_name,t\na.jpg,x\nb.jpg,"open\n', "line 3 has a cell that opens with a quote"),
        ("metadata.csv", "file_name,t\na.jpg,x\nb.jpg", "line 3 stops short"),
        ("metadata.csv", "file_name,t\n", "no rows"),
        ("metadata.jsonl", '{"file_name": "a.jpg"}\n{"text": "x"}', "row 2 names no file"),
        ("metadata.jsonl", '{"file_name": "a.jpg"}\n{"text":', "line 2"),
        ("metadata.parquet", "PAR1", "only CSV and JSON Lines"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_the_cause(tmp_path, name, table, words):
    done = run(TARFEED, "pack", folder_with(tmp_path, PICTURES | {name: table}), tmp_path / "out")
    assert done.returncode == 1 and words in done.stderr and name in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("extension", ["wav", "FLAC", "mp4"])
def test_class_folders_of_sound_and_video_are_labelled(tmp_path, extension):
    files = {f"{name}/{n}.{extension}": name for name in ("no", "yes") for n in range(2)} | {
        "no/cover.jpg": ""
    }
    samples = packed(tmp_path, files).values()
    assert [(it[extension.lower()], it["cls"]) for it in samples] == [(b"no", 0)] * 2 + [(b"yes", 1)] * 2
    assert (tmp_path / "out/classes.txt").read_text() == "no\nyes\n"


def test_a_table_inside_a_tar_file_does_not_become_a_sample(tmp_path):
    folder = folder_with(tmp_path, PICTURES | {"metadata.csv": CLEAN})
    arguments = ["pack", shutil.make_archive(folder, "tar", folder), tmp_path / "out", "--layout", "last-dot"]
    refusal = run(TARFEED, *arguments)
    assert refusal.returncode
    assert "give it as --metadata" in refusal.stderr
    command(*arguments, "--metadata", folder / "metadata.csv")
    assert {it["__key__"]: it["json"] for it in tarfeed.open(tmp_path / "out").decode(None)} == ROWS
