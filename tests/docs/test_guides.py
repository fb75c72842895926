"""Runs each guide's commands and Python samples in order, on tiny data and with stand-ins for the models."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import lightning
import numpy as np
import open_clip
import pytest
import tarfeed
import torch
import transformers
from recordings import by_soundfile, film, scenes, tones
from support import ROOT, command, encode, photo, run_sample, write_tar


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """The guides name their files by relative paths."""
    monkeypatch.chdir(tmp_path)


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def run_commands(guide):
    lines = re.findall(r"^tarfeed (.*)", "".join(shell_samples(guide)), re.MULTILINE)
    assert lines
    for line in lines:
        command(*line.split())


def shell_samples(guide):
    return re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guides" / guide).read_text(), re.DOTALL)


def classifier(classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, classes))


def training(model):
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}


def updates(optimizer):
    return max(int(state["step"]) for state in optimizer.state.values())


def test_classification(capsys):
    write_files(
        {
            f"photos/{part}/{kind}/{n}.jpg": encode(photo(n))
            for part, count in [("train", 5), ("val", 3)]
            for kind in ("cat", "dog")
            for n in range(count)
        }
    )
    run_commands("classification.md")
    assert Path("shards/train/classes.txt").read_text().split() == ["cat", "dog"]

    def train_until(epoch):
        torch.manual_seed(0)
        changes = {"224": 8, "256": 4, "90": epoch, '"cuda"': '"cpu"'}
        return run_sample("docs/guides/classification.md", changes, **training(classifier(2)))

    train_until(1)
    resumed = train_until(3)
    assert re.findall(r"epoch (\d): \d of 6 correct", capsys.readouterr().out) == ["0", "1", "2"]
    Path("checkpoint.pt").unlink()
    unbroken = train_until(3)
    assert updates(resumed["optimizer"]) == 6
    assert torch.equal(resumed["model"][1].weight, unbroken["model"][1].weight)


def test_clip_and_self_supervised(tmp_path):
    members = []
    for n in range(30):
        picture = b"not a picture" if n in (12, 13, 14) else encode(photo(n))
        score = json.dumps({"similarity": 0.4} if n >= 10 else {}).encode()
        members += [(f"{n}.jpg", picture), (f"{n}.txt", b"%d" % n), (f"{n}.json", score)]
    (tmp_path / "pairs").mkdir()
    write_tar(tmp_path / "pairs/0.tar", members)
    small, seen = {"layers": 1, "width": 16}, []
    model = open_clip.CLIP(
        embed_dim=8,
        vision_cfg=small | {"head_width": 8, "patch_size": 8, "image_size": 16},
        text_cfg=small | {"heads": 2, "context_length": 2, "vocab_size": 30},
    )

    def tokenizer(captions):
        seen.append(list(map(int, captions)))
        return torch.tensor([[0, number] for number in seen[-1]])

    names = run_sample(
        "docs/guides/clip-and-self-supervised.md",
        {"=256": "=6", "=1000": "=2", ", 32)": ", 3)", "=224": "=16", "=96": "=8", '"auto"': '"cpu"'},
        preprocess=open_clip.image_transform(16, is_train=True),
        tokenizer=tokenizer,
        **training(model),
    )
    kept = {int(sample["__key__"]) for sample in names["train"]}
    assert len(kept) == 18 and min(kept) >= 10
    assert np.shape(seen) == (6, 6) and set(np.ravel(seen)) == kept - {12, 13, 14}
    assert names["pairs"].stats()["bad_samples"] > 0 and names["loss"].isfinite()
    assert names["large"].shape == (18, 2, 3, 16, 16) and names["small_views"].shape == (18 * 8, 3, 8, 8)
    assert not torch.equal(names["large"][:, 0], names["large"][:, 1])


def test_diffusion():
    sizes = [(100, 60), (80, 80), (60, 100)]
    write_files({f"pictures/{n}.jpg": encode(photo(n, *sizes[n % 3])) for n in range(9)})
    write_files({f"pictures/{n}.txt": b"%d" % n for n in range(8)})
    run_commands("diffusion.md")
    steps = []
    names = run_sample(
        "docs/guides/diffusion.md",
        {"100_000": 6, '"auto"': '"cpu"'},
        encode=torch.nn.AvgPool2d(8),
        train_step=lambda latents, captions: steps.append((tuple(latents.shape), tuple(sorted(captions)))),
    )
    assert Counter(steps) == {
        ((3, 3, 48, 80), ("0", "3", "6")): 2,
        ((3, 3, 64, 64), ("1", "4", "7")): 2,
        ((3, 3, 80, 48), ("", "2", "5")): 2,
    }
    assert names["loader"].stats()["images"] == 0


class ByteTokenizer:
    eos_token_id = 1

    def encode(self, text, add_special_tokens=True):
        return list(text.encode())


def test_language():
    texts = [{"text": "word " * (n % 9 + 1)} for n in range(100)]
    chats = [{"prompt": "why?", "answer": answer} for answer in ("so", "because", "x" * 40)]
    for name, lines in [("texts/a.jsonl", texts), ("chats.jsonl", chats)]:
        write_files({name: "\n".join(map(json.dumps, lines)).encode()})
    config = transformers.GPT2Config(vocab_size=128, n_positions=32, n_embd=8, n_layer=1, n_head=1)
    names = run_sample(
        "docs/guides/language.md",
        {"2048": 32, "100_000": 3, '"auto"': '"cpu"'},
        tokenizer=ByteTokenizer(),
        **training(transformers.GPT2LMHeadModel(config)),
    )
    (held_out,) = names["held_out"].column(tarfeed.Shape("input_ids")).ravel()
    tokens = sum(len(line["text"]) + 1 for line in texts) - held_out
    assert len(names["rows"]) == np.ceil(tokens / 32) and names["ids"].shape == (8, 32)
    assert updates(names["optimizer"]) == 3 and names["loss"].isfinite()
    taught = bytes(names["labels"][names["labels"] != -100].tolist())
    assert sorted(taught) == sorted(b"so\1because\1" + b"x" * 28)


def test_speech_and_video():
    for n, seconds in enumerate([0.5, 0.5, 2, 31]):
        sound = by_soundfile(tones(seconds, 8000), 8000, "FLAC")
        write_files({f"recordings/{n}.flac": sound, f"recordings/{n}.txt": b"%d" % n})
    for kind, frames in [("long", 70), ("short", 10)]:
        write_files(dict.fromkeys([f"videos/{kind}/{n}.mp4" for n in range(5)], film(scenes(frames))))
    run_commands("speech-and-video.md")
    steps = []
    names = run_sample(
        "docs/guides/speech-and-video.md",
        {"112": 16, "budget=300": "budget=2"},
        train_step=lambda *batch: steps.append(batch),
    )
    *speech, (clips, lengths, labels) = steps
    heard = {(audio.shape, *lengths.tolist(), *sorted(texts)) for audio, lengths, texts in speech}
    assert heard == {((2, 8000), 8000, 8000, "0", "1"), ((1, 32_000), 32_000, "2")}
    assert clips.shape == (8, 3, 16, 16, 16)
    assert lengths.tolist() == [3 if label else 16 for label in labels]
    assert names["validation"].read()["clip"].shape == (2, 16, 3, 16, 16)


class LightningClassifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.labels = classifier(60), []

    def training_step(self, batch):
        self.labels += batch[1].tolist()
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def test_frameworks(photos):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], num_labels=60)
    module, given = LightningClassifier(), training(classifier(60))
    changes = {"224": 8, "90": 2, "=32": "=24", '"auto"': '"cpu"'}
    # One process on the CPU, also on a machine with GPUs.
    changes |= {
        "max_epochs=": 'accelerator="cpu", logger=False, max_epochs=',
        "Accelerator(": "Accelerator(cpu=True, ",
        '"output", ': '"output", use_cpu=True, ',
        "jax.devices()": 'jax.devices("cpu")',
    }
    names = run_sample(
        "docs/guides/frameworks.md",
        changes,
        shards=photos,
        lightning_module=module,
        transformers_model=transformers.ResNetForImageClassification(config),
        weights=[],
        train_step=lambda seen, images, labels, valid: seen + np.asarray(labels)[np.asarray(valid)].tolist(),
        **given,
    )
    assert torch.load("checkpoint.pt")["loader"]["position"] == 120
    # An epoch has three batches. They are three updates in the plain loop, and two under Accelerate.
    assert updates(given["optimizer"]) == 2 * 3 + 2 * 2
    assert sorted(module.labels[:60]) == sorted(module.labels[60:]) == list(range(60))
    assert module.labels[:60] != module.labels[60:]
    assert names["trainer"].state.global_step == 6
    assert sorted(names["weights"]) == list(range(60)) and len(names["images"].addressable_shards) == 4


def test_clouds(photos, tmp_path, web):
    # The web server cannot be written to, so the guide's command runs on the folder that it serves.
    shutil.copytree(photos, "train", ignore=shutil.ignore_patterns("*.tfi", "*.json"))
    (line,) = shell_samples("clouds.md")
    command(*line.replace("s3://bucket/", "").split()[1:])
    changes = {"224": 8, "256": 20, "90)": "2)", "5000": 3, "shard-{000000..001023}": "photos-{0..2}"}
    changes |= {"s3://bucket": web.url, "/scratch": tmp_path}
    seen = []
    names = run_sample(
        "docs/guides/clouds.md", changes, train_step=lambda images, labels: seen.extend(labels.tolist())
    )
    # Two epochs from the manifest, and then one from the stream.
    assert np.sort(np.reshape(seen, (3, 60))).tolist() == [list(range(60))] * 3
    web.take()
    assert sum(len(labels) for _, labels in names["loader"]) == 60
    assert not web.take(), "a later epoch comes from the cache"
