"""Hands out tasks as a rollout engine frees up, however many it asks for each time.

    python task_reader.py tasks.jsonl --epochs 2 --offset 100

The order depends only on the seed, so the count of tasks done is all that a restart needs: pass it as --offset.
"""

import argparse
import random

import tarfeed

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("source")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--offset", type=int, default=0, help="tasks that an earlier run has done")
args = parser.parse_args()

fields = {"task": tarfeed.Json("json")}
with tarfeed.Loader(
    args.source, fields, batch_size=8, shuffle=True, epochs=args.epochs, offset=args.offset
) as reader:
    done = args.offset
    while batch := reader.read(random.randint(1, 8)):  # as many as there are free slots
        for task in batch["task"]:
            print(done, task)
            done += 1
