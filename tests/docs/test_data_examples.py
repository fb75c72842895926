"""The examples of language, diffusion, filtering, tasks and masks, really run."""

import json
import re
import sys

import numpy as np
import pyarrow.parquet
import pytest
import tarfeed
import torch
import transformers
from support import ROOT, download, output_of, run, write_tar
from tokenizers import Tokenizer

WORDS = ["?", "user", "assistant", ":", "what", "is", "very", "blue", "the", "sky"]


def example(name, *arguments, **options):
    return output_of(run(sys.executable, ROOT / "examples" / f"{name}.py", *arguments, **options))


@pytest.fixture
def tiny_model(tmp_path):
    model = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(WORDS)}, "unk_token": "?"}
    settings = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}, "added_tokens": []}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(settings)), eos_token="?"
    )
    tokenizer.save_pretrained(folder := tmp_path / "model")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(WORDS), **sizes)).save_pretrained(
        folder
    )
    return ["--model", folder, "--length", 48, "--learning-rate", 0.02]


def losses_and_tokens(output):
    return np.array(re.findall(r"loss (\S+) on (\d+) of (\d+)", output), float).T


@pytest.mark.parametrize("source", ["json lines", "hugging face"])
def test_packed_fine_tuning(tmp_path, tiny_model, here, source):
    turns = [[("user", "what is " + "very " * n + "blue?"), ("assistant", "the sky is")] for n in range(20)]
    lines = [
        json.dumps({"messages": [{"role": role, "content": text} for role, text in chat]}) for chat in turns
    ]
    (chats := tmp_path / "chats").mkdir()
    (chats / "train.jsonl").write_text("\n".join(lines))
    if source == "json lines":
        output = here("fine_tune_chat", chats, *tiny_model)
    else:
        output = example(
            "fine_tune_chat",
            chats,
            "--hugging-face",
            *tiny_model,
            env={"HF_HOME": tmp_path, "HF_HUB_OFFLINE": 1},
        )
    losses, learnt, _ = losses_and_tokens(output)
    assert "teaches 'the sky is'" in output and len(losses) == 60 and losses[-1] < losses[0] / 20
    assert all(learnt % 3 == 0) and all(learnt > 3 * 4)


def test_packed_pretraining(tmp_path, tiny_model, here):
    (tmp_path / "x.jsonl").write_text(
        "\n".join(json.dumps({"text": "the sky is blue " * n}) for n in range(1, 30))
    )
    losses, learnt, all_tokens = losses_and_tokens(
        here("packed_pretraining", tmp_path / "x.jsonl", tmp_path / "tokens", *tiny_model)
    )
    assert len(losses) == 60 and losses[-1] < losses[0] / 5 and learnt.sum() > 0.95 * all_tokens.sum()


def test_a_real_model_gives_a_packed_row_the_loss_of_its_documents(tmp_path):
    download("distilbert/distilgpt2", tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).eval()
    texts = [
        "The river rose all night.",
        "Bread needs flour, water and salt.",
        "The river rose all night, and then fell.",
    ]
    documents = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts).input_ids
    rows = tarfeed.from_rows([{"ids": ids} for ids in documents]).pack_sequences({"ids": 0}, 32)
    (row,) = tarfeed.Loader(rows, batch_size=8, format="torch")
    labels = row["ids"].masked_fill(row["position_ids"] == 0, -100)
    with torch.no_grad():
        alone = [model(input_ids=(ids := torch.tensor([one])), labels=ids).loss.item() for one in documents]
        packed = model(
            input_ids=row["ids"], position_ids=row["position_ids"], labels=labels, use_cache=False
        ).loss
        unseparated = model(input_ids=row["ids"], labels=labels).loss
    expected = np.average(alone, weights=[len(one) - 1 for one in documents])
    assert packed.item() == pytest.approx(expected, abs=1e-4) and abs(unseparated - expected) > 0.1


def test_diffusion_on_buckets_and_joined_latents(photos, tmp_path, here):
    members = [
        (f"{it['__key__']}.{name}", it[field])
        for it in tarfeed.open(photos)
        for name, field in (("jpg", "jpg"), ("txt", "cls"))
    ]
    output = here(
        "diffusion_buckets", write_tar(tmp_path / "x.tar", members), tmp_path / "latents", "--side", 64
    )
    losses = list(map(float, re.findall(r"loss (\S+)", output)))
    assert set(re.findall(r"3, (\d+, \d+)\], such as '\d+'", output)) == {"6, 10", "8, 8", "10, 6"}
    assert len(losses) == 60 and losses[-1] < losses[0] / 5


def test_filtering_and_balancing(tmp_path, here):
    shard = write_tar(tmp_path / "x.tar", [(f"{n}.cls", b"%d" % (n % 10 == 0)) for n in range(500)])
    table = pyarrow.table({"key": list(map(str, range(450))), "score": [0.9, 0.1, None] * 150})
    pyarrow.parquet.write_table(table, tmp_path / "x.parquet")
    output = here("filter_and_balance", shard, "--scores", tmp_path / "x.parquet")
    (many, first), (few, second) = (map(int, pair) for pair in re.findall(r"(\d+) samples, (\d+) in", output))
    assert "150 of 500 samples are kept, 15 of" in output and many > 5 * few and {first, second} == {67, 68}


def test_a_restarted_task_reader_goes_on_in_the_same_order(tmp_path):
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(str, range(30))))
    whole = example("task_reader", tmp_path).splitlines()
    tasks = [int(line.split()[1]) for line in whole]
    assert sorted(tasks[:30]) == sorted(tasks[30:]) == list(range(30)) and tasks[:30] != tasks[30:]
    assert example("task_reader", tmp_path, "--offset", 23).splitlines() == whole[23:]


def test_masks_stay_on_their_pictures(tmp_path):
    colours = np.array([[250, 0, 0], [0, 250, 0], [0, 0, 250]], "u1")
    with tarfeed.ShardWriter(tmp_path / "x.tar") as writer:
        for n in range(10):
            mask = np.random.default_rng(n).integers(0, 3, (4, 5), "u1").repeat(80, 0).repeat(80, 1)
            writer.write({"__key__": str(n), "jpg": colours[mask], "mask.png": mask})
    means = [json.loads(colour) for colour in re.findall(r"\[.*\]", example("images_with_masks", tmp_path))]
    assert np.abs(means - colours.astype(int)).max() < 6
