"""Arrow tables, whose memory tarfeed reads itself, beside pyarrow's own reading of them."""

import datetime
import decimal
import random

import numpy as np
import pyarrow as pa
import pytest
import tarfeed
from support import fields_of, same

INTEGERS = [pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64()]


def test_arrows_types_come_as_pyarrow_gives_them():
    ints, texts = [1, None, 3, 100, 0, 7], ["a", "", None, "\u732b", "a", "b" * 50]
    lists = [[1, 2], None, [], [None, 5], [6], [7, 8, 9]]
    columns = {
        str(kind): pa.array(ints, kind)
        for kind in (pa.int8(), pa.uint16(), pa.int32(), pa.uint64(), pa.float32())
    }
    columns |= {
        str(kind): pa.array(texts, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())
    }
    columns |= {
        str(kind): pa.array(lists, kind) for kind in (pa.list_(pa.int32()), pa.large_list(pa.float64()))
    }
    columns |= {
        "huge": pa.array([2**64 - 1] * 6, pa.uint64()),
        "half": pa.array(np.arange(6, dtype="f2")),
        "bool": pa.array([True, False, None] * 2),
        "bytes": pa.array([b"\xff", None, b""] * 2),
        "null": pa.nulls(6),
        "category": pa.array(texts).dictionary_encode(),
        "pairs": pa.array([[n, -n] if n != 2 else None for n in range(6)], pa.list_(pa.int16(), 2)),
        "struct": pa.array(
            [{"a": a, "b": [{"c": b}]} if a != 3 else None for a, b in zip(ints, texts, strict=True)]
        ),
        "date": pa.array([datetime.date(2020, 1, 1 + n) for n in range(6)]),
        "decimal": pa.array([decimal.Decimal(n) for n in range(6)]),
    }
    whole = pa.table(columns)
    for table in (whole, pa.concat_tables([whole[1:4], whole[:0], whole[3:]])):
        for sample, expected in zip(tarfeed.from_rows(table), table.to_pylist(), strict=True):
            assert same(fields_of(sample), expected)
    with pytest.raises(ValueError, match="several columns named 'a'"):
        tarfeed.from_rows(pa.table([[1], [2]], names=["a", "a"]))


def random_array(draws, length, depth=0):
    """A slice of an array of any type, with nulls, at each level."""
    skipped = draws.choice([0, 0, 1, 9])
    count = skipped + length + draws.randrange(3)
    nulls = np.array([draws.random() < 0.2 for _ in range(count)], bool)
    mask = pa.array(nulls) if draws.random() < 0.7 else None

    def flat(make, *kinds):
        return pa.array([make() for _ in nulls], draws.choice(kinds), mask=mask and nulls)

    def lists(kind, offset_type):
        offsets = np.cumsum([draws.randrange(4) for _ in range(count + 1)]).astype(offset_type)
        return kind.from_arrays(offsets, random_array(draws, int(offsets[-1]), depth + 1), mask=mask)

    def struct():
        children = [random_array(draws, count, depth + 1) for _ in range(draws.randint(1, 3))]
        return pa.StructArray.from_arrays(children, list("abc")[: len(children)], mask=mask)

    makers = [
        lambda: flat(lambda: draws.random() < 0.5, pa.bool_()),
        lambda: flat(lambda: draws.randrange(128), *INTEGERS),
        lambda: flat(lambda: draws.uniform(-9, 9), pa.float32(), pa.float64()),
        lambda: flat(lambda: "a\u732b" * draws.randrange(9), pa.string(), pa.large_string()),
        lambda: flat(lambda: draws.randbytes(draws.randrange(9)), pa.binary(), pa.large_binary()),
        lambda: lists(pa.ListArray, "i4"),
        lambda: lists(pa.LargeListArray, "i8"),
        lambda: pa.FixedSizeListArray.from_arrays(random_array(draws, 2 * count, depth + 1), 2, mask=mask),
        lambda: pa.DictionaryArray.from_arrays(
            flat(lambda: draws.randrange(3), *INTEGERS), random_array(draws, 3, depth=9)
        ),
        struct,
    ]
    return draws.choice(makers[: 5 if depth > 2 else None])()[skipped : skipped + length]


def damage(array, draws):
    """Overwrites a few bytes in place, as a bad file that was mapped would have them."""
    buffers = [buffer for buffer in array.buffers() if buffer and buffer.is_mutable]
    for buffer in draws.choices(buffers, k=3) if buffers else []:
        np.frombuffer(buffer, "u1")[draws.randrange(buffer.size)] = draws.choice([0, 1, 9, 127, 128, 255])


def test_random_tables_equal_pyarrows_and_damaged_ones_do_or_are_refused():
    refused = 0
    for draws in map(random.Random, range(300)):
        array = random_array(draws, draws.randint(1, 12))
        data = tarfeed.from_rows(pa.table({"cell": array}))
        assert same([sample["cell"] for sample in data], array.to_pylist())
        damage(array, draws)
        try:
            cells = [sample["cell"] for sample in data]
        except tarfeed.Error as error:
            assert "the Arrow table is damaged" in str(error)
            refused += 1
        else:
            # It has read only what is there, so pyarrow can too.
            assert same(cells, array.to_pylist())
    assert refused


def test_a_list_cannot_reach_past_its_items():
    offsets = np.array([0, 2], "i4")
    data = tarfeed.from_rows(pa.table({"cell": pa.ListArray.from_arrays(offsets, pa.array(range(9))[:2])}))
    offsets[1] = 3
    with pytest.raises(tarfeed.Error, match="the Arrow table is damaged"):
        data[0]
