"""The training examples, really run."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
import torch
from support import LOOPBACK, ROOT, output_of, run, torchrun

SAMPLES = 203


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    output_of(run(sys.executable, "-m", "tarfeed", "demo", folder, "--samples", SAMPLES, "--seconds", 0.01))
    return folder


def journalled(folder, script, *arguments, stall=0):
    folder.mkdir()
    return [ROOT / "tests/support/journal.py", folder, stall, ROOT / "examples" / script, *arguments]


def entries(folder):
    lines = [line for path in folder.iterdir() for line in path.read_text().splitlines(keepends=True)]
    return [json.loads(line) for line in lines if line.endswith("\n")]


def trained(folder, last_step=sys.maxsize):
    """The epoch, key and pixels of each sample."""
    return sorted(
        sample
        for entry in entries(folder)
        if entry.get("step", 0) <= last_step
        for sample in entry.get("samples", [])
    )


def assert_learns(output):
    losses = [float(loss) for loss in re.findall(r"epoch \d+: loss ([\d.]+)", output)]
    assert len(losses) > 1 and losses[-1] < losses[0] - 0.1, output


def test_a_ddp_job_killed_on_three_ranks_resumes_on_two_with_the_same_pixels(shards, tmp_path):
    whole, first, second = tmp_path / "whole", tmp_path / "first", tmp_path / "second"
    unbroken = journalled(whole, "torch_ddp.py", shards, tmp_path / "unbroken.pt")
    assert_learns(output_of(run(*torchrun(1), *unbroken, env=LOOPBACK)))

    checkpoint = tmp_path / "checkpoint.pt"
    options = [shards, checkpoint, "--batch-size", 5, "--save-every", 4]
    command = list(map(str, [*torchrun(3), *journalled(first, "torch_ddp.py", *options, stall=22)]))
    with subprocess.Popen(command, env=os.environ | LOOPBACK) as job:
        try:
            deadline = time.monotonic() + 300
            while sum("stalled" in entry for entry in entries(first)) < 3:
                assert job.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            job.kill()
            for path in first.iterdir():
                os.kill(int(path.name), signal.SIGKILL)

    # The first epoch had 14 steps. The three after the checkpoint are lost with the weights that they made.
    state = torch.load(checkpoint)["loader"]
    assert (state["steps"], state["position"]) == (18, SAMPLES + 4 * 15)
    resumed = journalled(
        second, "torch_ddp.py", shards, checkpoint, "--batch-size", 11, "--validation", shards
    )
    assert output_of(run(*torchrun(2), *resumed, env=LOOPBACK)).count(f"of {SAMPLES} are right") == 2
    assert sorted(trained(first, state["steps"]) + trained(second)) == trained(whole)
    assert len({(epoch, key) for epoch, key, _ in trained(whole)}) == len(trained(whole)) == 3 * SAMPLES


def test_lightning_resumes_mid_epoch_with_the_same_pixels(shards, tmp_path):
    def train(journal, folder, *options):
        script = journalled(tmp_path / journal, "lightning_trainer.py", shards, tmp_path / folder, *options)
        return output_of(run(sys.executable, *script, "--save-every", 6, env={"CUDA_VISIBLE_DEVICES": "0"}))

    assert_learns(train("whole", "unbroken"))
    train("first", "broken", "--steps", 18)
    train("second", "broken")
    assert len(trained(tmp_path / "first")) == SAMPLES + 5 * 16
    assert sorted(trained(tmp_path / "first") + trained(tmp_path / "second")) == trained(tmp_path / "whole")


def test_accelerate_validates_on_every_sample_once_and_goes_on_from_its_checkpoint(shards, tmp_path):
    def train(*launcher, epochs):
        script = [ROOT / "examples/accelerate_loop.py", shards, tmp_path / "saved", "--epochs", epochs]
        return output_of(run(*launcher, *script, env=LOOPBACK | {"ACCELERATE_USE_CPU": "1"}))

    output = train(*torchrun(2), epochs=2) + train(sys.executable, epochs=4)
    assert re.findall(rf"epoch (\d): loss \S+ on {SAMPLES} samples", output) == ["0", "1", "2", "3"]
    assert_learns(output)


def test_the_hugging_face_trainer_learns(shards, tmp_path):
    assert_learns(output_of(run(sys.executable, ROOT / "examples/transformers_trainer.py", shards, tmp_path)))


def test_jax_learns_on_four_devices(shards):
    assert_learns(output_of(run(sys.executable, ROOT / "examples/jax_sharded.py", shards, "--epochs", 4)))
