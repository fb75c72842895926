"""Filtering by a score, a split for validation, and classes that come equally often.

    python filter_and_balance.py shards/ --scores scores.parquet

The samples have a `cls`. The table has a `key` and a `score`, which may be missing.
"""

import argparse

import numpy as np
import pyarrow.parquet
import tarfeed

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("source")
parser.add_argument("--scores", required=True, help="a Parquet file, or a folder of them")
parser.add_argument("--at-least", type=float, default=0.5)
args = parser.parse_args()

data = tarfeed.open(args.source)
scored = data.join(pyarrow.parquet.read_table(args.scores, columns=["key", "score"]), on="key")
# A sample that the table lacks is masked, and a comparison with it chooses nothing.
good = data.take(scored.column(tarfeed.Float("score"), on_error="mask") >= args.at_least)
train, validation = good.random_split([0.9, 0.1])
print(f"{len(good)} of {len(data)} samples are kept, {len(validation)} of them for validation")

# Each class goes on through its own samples from epoch to epoch, so the large ones lose none.
labels = train.column(tarfeed.Int("cls"))
classes, counts = np.unique(labels, return_counts=True)
members = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
balanced = tarfeed.mix([train.take(numbers) for numbers in members], [1] * len(classes))

loader = tarfeed.Loader(balanced, (tarfeed.Int("cls"),), batch_size=64, shuffle=True)
seen = np.concatenate([batch for (batch,) in loader])
for label, count in zip(classes, counts, strict=True):
    print(f"class {label}: {count} samples, {(seen == label).sum()} in an epoch")
