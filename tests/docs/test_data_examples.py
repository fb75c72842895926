"""The examples of chats, tasks and masks, really run."""

import json
import re
import sys

import numpy as np
import pytest
import tarfeed
from support import ROOT, output_of, run, run_python
from tokenizers import Tokenizer


def example(name, *arguments, **options):
    return output_of(run(sys.executable, ROOT / "examples" / f"{name}.py", *arguments, **options))


def fine_tune(folder, tokenizer, *options):
    turns = [[("user", "what is " + "very " * n + "blue?"), ("assistant", "the sky is")] for n in range(20)]
    lines = [
        json.dumps({"messages": [{"role": role, "content": text} for role, text in chat]}) for chat in turns
    ]
    (folder / "chats").mkdir()
    (folder / "chats/train.jsonl").write_text("\n".join(lines))
    tokenizer.save(str(saved := folder / "tokenizer.json"))
    offline = {"HF_HOME": folder, "HF_HUB_OFFLINE": 1}
    output = example("fine_tune_chat", folder / "chats", "--tokenizer", saved, *options, env=offline)

    losses, learnt, padded = np.array(re.findall(r"loss (\S+) on (\d+) of (\d+)", output), float).T
    assert (
        re.search(r"teaches ' ?the sky is(\\n)?'", output)
        and len(losses) == 60
        and losses[-1] < losses[0] / 20
    )
    assert set(learnt) == {8 * len(tokenizer.encode(" the sky is\n").ids)} and len(set(padded)) > 1


def test_fine_tuning_on_json_lines_with_gpt2s_tokenizer(tmp_path):
    # In a process of its own, since the other tests are kept from the Hub.
    code = """
        import os
        del os.environ["HF_ENDPOINT"]
        from huggingface_hub import hf_hub_download
        print(hf_hub_download("openai-community/gpt2", "tokenizer.json", cache_dir=sys.argv[1], token=False))
    """
    if (download := run_python(code, tmp_path)).returncode:
        pytest.skip(f"the tokenizer cannot be downloaded: {download.stderr.splitlines()[-1]}")
    fine_tune(tmp_path, Tokenizer.from_file(download.stdout.strip()))


def test_fine_tuning_on_a_hugging_face_dataset(tmp_path):
    words = ["?", "user", "assistant", ":", "what", "is", "very", "blue", "the", "sky"]
    model = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(words)}, "unk_token": "?"}
    settings = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}, "added_tokens": []}
    fine_tune(tmp_path, Tokenizer.from_str(json.dumps(settings)), "--hugging-face")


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
