"""Rows of packed documents, against the model in order_model.py."""

import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
import tarfeed
from order_model import packed_rows
from support import command, npy, same, write_tar
from tarfeed import Array, Loader


def tokens(document, length):
    """No two tokens are the same."""
    return [100 * document + token for token in range(length)]


def documents(lengths, kind="rows", folder=None):
    rows = [
        {"ids": tokens(n, length), "mask": [token % 2 == 0 for token in range(length)]}
        for n, length in enumerate(lengths)
    ]
    if kind == "lines":
        (folder / "x.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return tarfeed.open(folder / "x.jsonl").decode(expand_json=True)
    if kind == "tar":
        types = {"ids": ["u2", "i4", ">i8"], "mask": ["?", "u1", "?"]}
        members = [
            (f"{n}.{name}.npy", npy(np.array(row[name], types[name][n % 3])))
            for n, row in enumerate(rows)
            for name in row
        ]
        return tarfeed.open(write_tar(folder / "x.tar", members)).rename(
            {name: f"{name}.npy" for name in types}
        )
    return tarfeed.from_rows(pa.Table.from_pylist(rows) if kind == "table" else rows)


@pytest.mark.parametrize("seed", range(48))
def test_rows_are_the_models_and_resume_on_any_ranks(tmp_path, seed):
    rng = random.Random(seed)
    length, split = rng.randint(4, 40), seed % 2 == 1
    lengths = [
        min(int(rng.lognormvariate(2, 1)), 99 if split else length) for _ in range(rng.randint(100, 200))
    ]
    data = documents(lengths, ["rows", "lines", "tar", "table"][seed // 2 % 4], tmp_path)
    packed = data.pack_sequences(
        {"ids": -1, "mask": False}, length, split=split, seed=seed, lengths=rng.choice([None, lengths])
    )
    model = packed_rows(lengths, length, split, seed)
    assert len(packed) == len(model)
    for row, expected in zip(pickle.loads(pickle.dumps(packed)), model, strict=True):
        padding, owners = length - len(expected), [document for document, _ in expected]
        assert same(
            row["ids"], np.array([100 * document + token for document, token in expected] + [-1] * padding)
        )
        assert same(row["mask"], np.array([token % 2 == 0 for _, token in expected] + [False] * padding))
        assert same(
            row["position_ids"],
            np.array([at - owners.index(own) for at, own in enumerate(owners)] + [0] * padding),
        )
        assert same(
            row["segment_ids"],
            np.array([len(set(owners[: at + 1])) for at in range(len(owners))] + [0] * padding),
        )

    def loaders(ranks):
        settings = {"batch_size": 3, "shuffle": True, "world_size": ranks, "threads": 1}
        return [Loader(packed, (Array("ids"),), rank=rank, **settings) for rank in range(ranks)]

    first, later = loaders(rng.randint(1, 3)), loaders(rng.randint(1, 4))
    batches = [loader.read() for loader in first for _ in range(2)]
    for loader in later:
        loader.load_state_dict(first[0].state_dict())
    rests = list(map(list, later))
    assert len(set(map(len, rests))) == 1
    seen = np.concatenate([ids for rest in [batches, *rests] for (ids,) in rest])
    assert sorted(seen[seen >= 0].tolist()) == [
        token for n, own in enumerate(lengths) for token in tokens(n, own)
    ]


@pytest.mark.parametrize(("median", "length"), [(150, 2048), (400, 2048), (600, 4096)])
def test_log_normal_lengths_are_padded_little(median, length):
    lengths = np.random.default_rng(0).lognormal(np.log(median), 1, 20_000).astype(int).clip(1, length)
    packed = tarfeed.from_rows([{}] * len(lengths)).pack_sequences({"ids": 0}, length, lengths=lengths)
    assert 0 <= 1 - lengths.sum() / (len(packed) * length) <= 0.02


def test_a_mix_of_packed_datasets_mixes_by_tokens():
    short, long = (tarfeed.from_rows([{"ids": [n] * size}] * 200) for n, size in ((1, 2), (2, 30)))
    mixed = tarfeed.mix([data.pack_sequences({"ids": 0}, 20, split=True) for data in (short, long)], [3, 1])
    ids = np.concatenate([batch["ids"] for batch in Loader(mixed, batch_size=64, shuffle=True)])
    assert ((ids == 1).sum(), (ids == 2).sum()) == (240 * 20, 80 * 20)


@pytest.mark.parametrize("kind", ["rows", "tar"])
@pytest.mark.parametrize("wrong", [0, 2, 4])
def test_lengths_that_prove_wrong_are_never_skipped(tmp_path, kind, wrong):
    packed = documents([2, 3, 4], kind, tmp_path).pack_sequences(
        {"ids": 0}, 5, lengths=[2, wrong, 4], split=True
    )
    with pytest.raises(ValueError, match=f'"1".*has 3 values, and was packed as a document of {wrong}'):
        list(Loader(packed, batch_size=2, on_error="skip"))


def test_a_state_of_other_rows_is_refused():
    data = documents([2] * 8)
    settings = [{}, {"seed": 1}, {"split": True}, {"lengths": [1, 3] + [2] * 6}]
    first, *others = (Loader(data.pack_sequences({"ids": 0}, 4, **own), batch_size=2) for own in settings)
    for other in others:
        with pytest.raises(ValueError, match="stages"):
            other.load_state_dict(first.state_dict())


def test_a_map_before_it_draws_anew_in_each_epoch_and_alike_for_all_pieces():
    data = documents([9] * 4).map(lambda sample: {"ids": [sample["__seed__"]] * 9})
    loader = Loader(
        data.pack_sequences({"ids": 0}, 4, split=True), (Array("ids"),), batch_size=9, shuffle=True
    )
    first, second = (set(ids.ravel().tolist()) for _ in range(2) for (ids,) in loader)
    assert len(first) == len(second) == 4 and not first & second


def test_frames_and_floats_and_a_bad_document():
    rows = [{"x": np.full((n, 2), n / 2)} for n in (1, 2)]
    row = tarfeed.from_rows(rows).pack_sequences({"x": 0.0}, 4)[0]
    assert same(row["x"], np.array([[1, 1], [1, 1], [0.5, 0.5], [0, 0]], "f4"))
    with pytest.raises(tarfeed.Error, match=r'"0".*0\.5 does not fit int64.*0\.0'):
        tarfeed.from_rows(rows).pack_sequences({"x": 0}, 4)[0]
    with pytest.raises(tarfeed.Error, match="same shape"):
        tarfeed.from_rows([*rows, {"x": np.ones((1, 3))}]).pack_sequences({"x": 0.0}, 4, lengths=[1, 2, 1])[0]


def test_remote_documents_are_fetched_ahead(tmp_path, web):
    command("index", write_tar(tmp_path / "x.tar", [(f"{n}.npy", npy(np.full(5, n))) for n in range(500)]))
    packed = tarfeed.open(f"{web.url}/x.tar").pack_sequences({"npy": -1}, 50)
    web.take()
    assert sum(batch["npy"].sum() for batch in Loader(packed, batch_size=8, shuffle=True)) == 5 * sum(
        range(500)
    )
    assert len(web.take()) < 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"length": 3}, "document 1 has 4 tokens, and a row has 3; set split=True"),
        ({"length": 0}, "length"),
        ({"length": 2**24 + 1}, "length"),
        ({"fields": {}}, "no field"),
        ({"fields": ["ids"]}, "with its padding"),
        ({"fields": {"ids": None}}, "padding"),
        ({"fields": {"ids": 0, "position_ids": 0}}, "of their own"),
        ({"fields": {"other": 0}}, "no such field"),
        ({"lengths": [2]}, "1 lengths for 2 documents"),
        ({"lengths": [2, -4]}, "-4 for sample 1"),
        ({"lengths": [2, 3.5]}, "3.5 for sample 1"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError, tarfeed.Error), match=message):
        documents([2, 4]).pack_sequences(**{"fields": {"ids": 0}, "length": 8} | arguments)
