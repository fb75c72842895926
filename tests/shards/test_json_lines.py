"""JSON Lines as people save it."""

import gzip
import json
import os

import pytest
import tarfeed
from support import output_of, run_python

ROWS = [{"n": 0, "text": "naïve\u2028猫"}, {"n": 1, "text": "a\r\nb"}, {"n": 2, "text": ""}]
LINES = [json.dumps(row, ensure_ascii=False).encode() for row in ROWS]
BOM = "\ufeff".encode()
SAVED = {
    "clean": b"\n".join(LINES) + b"\n",
    "no last newline": b"\n".join(LINES),
    "byte-order mark and CRLF": BOM + b"\r\n".join(LINES) + b"\r\n",
    "blank lines": BOM + b"\n \n" + b"\n\r\n\t\n".join(LINES) + b"\n\n",
    "padded": b"".join(b"  " + line + b" \t\n" for line in LINES),
    "joined with cat": b"".join(BOM + line + b"\n" for line in LINES),
    "compressed": gzip.compress(b"\n".join(LINES)),
}


@pytest.mark.parametrize("saved", SAVED)
def test_it_reads_like_a_clean_file(tmp_path, read, saved, caplog):
    (path := tmp_path / "x.jsonl").write_bytes(SAVED[saved])
    expected = [{"__key__": f"{n:09}", "__url__": str(path), "json": line} for n, line in enumerate(LINES)]
    assert list(read(path)) == list(read(tmp_path)) == expected and not caplog.text
    batch = tarfeed.Loader(
        read(path), {"row": tarfeed.Json("json"), "n": tarfeed.Int("json", "n")}, batch_size=5
    ).read()
    assert batch["row"] == ROWS and batch["n"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (b'{"a": 1,}', "column 9"),
        (b'{"a": "cut', "EOF"),
        (b"{} {}", "trailing"),
        (b'"caf\xe9"', "not UTF-8 at column 5"),
    ],
)
def test_a_broken_line_is_named_by_its_number(tmp_path, read, broken, words, caplog):
    (path := tmp_path / "x.ndjson").write_bytes(b"\r\n".join([LINES[0], b"", broken, LINES[1]]))
    with pytest.raises(tarfeed.Error, match=f"x.ndjson.*line 3 is not valid JSON.*{words}"):
        list(read(path))
    assert [(sample["__key__"], sample["json"]) for sample in read(path, on_error="skip")] == [
        ("000000000", LINES[0]),
        ("000000002", LINES[1]),
    ]
    assert "line 3" in caplog.text


def test_other_text_is_refused_with_a_remedy(tmp_path, read):
    for name, data, words in [
        ("wide.jsonl", "{}\n".encode("utf-16"), "save it as UTF-8"),
        ("pretty.jsonl", json.dumps(ROWS, indent=1).encode(), "line 1 .*one whole value"),
        ("rows.txt", SAVED["clean"], "end its name in .jsonl"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(tarfeed.Error, match=words):
            list(read(tmp_path / name))


def test_a_line_that_is_rewritten_is_noticed(tmp_path, backend):
    (path := tmp_path / "x.jsonl").write_bytes(b'{"n": 1}\n' * 20_000)
    data = tarfeed.open(path)
    with path.open("r+b") as file:
        file.write(b'{"n": 2}')
    os.utime(path, (0, 0))
    with pytest.raises(tarfeed.Error, match="changed since it was indexed"):
        tarfeed.Loader(data, {"n": tarfeed.Int("json", "n")}, batch_size=10_000).read()
    assert tarfeed.open(path)[0]["json"] == b'{"n": 2}'


def test_lines_come_through_pipes_too(tmp_path):
    (path := tmp_path / "x.jsonl.gz").write_bytes(SAVED["compressed"])
    assert [sample["json"] for sample in tarfeed.stream(f"pipe:cat {path}").decode()] == ROWS
    code = 'print([sample["n"] for sample in tarfeed.stream("-").decode(expand_json=True)])'
    assert output_of(run_python(code, input=SAVED["blank lines"].decode())) == "[0, 1, 2]\n"
