"""Runs a training script, and notes each batch that it trains on: journal.py FOLDER STALL SCRIPT ...

Each process appends to FOLDER/<its id>. It stalls for good before step number STALL, to be killed there.
"""

import hashlib
import json
import os
import runpy
import sys
import time
from pathlib import Path

import tarfeed

_, folder, stall, *sys.argv = sys.argv


def note(**entry):
    with Path(folder, str(os.getpid())).open("a") as file:
        print(json.dumps(entry), file=file)


class Journalled(tarfeed.Loader):
    def __iter__(self):
        return map(self.noted, super().__iter__())

    def noted(self, batch):
        state = self.state_dict()
        if state["fingerprint"]["shuffle"] == "off":
            return batch
        if state["steps"] == int(stall):
            note(stalled=True)
            time.sleep(600)
        pixels = [hashlib.sha256(image.cpu().numpy()).hexdigest() for image in batch["image"]]
        epoch = (state["position"] - 1) // state["fingerprint"]["samples"]
        note(
            step=state["steps"],
            samples=[[epoch, *pair] for pair in zip(batch["__key__"], pixels, strict=True)],
        )
        return batch


tarfeed.Loader = Journalled
runpy.run_path(sys.argv[0], run_name="__main__")
