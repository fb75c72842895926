"""The examples of speech, video and several pictures, really run."""

import io
import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import soxr
import tarfeed
import transformers
from recordings import by_ffmpeg, by_soundfile, film, scenes, sound_by_ffmpeg
from support import command, download, encode, photo, write_tar

SENTENCES = [
    "Thank you very much.",
    "The weather is very good today.",
    "What time is it in New York City right now?",
]


@pytest.mark.skipif(not shutil.which("flite"), reason="flite speaks the sentences")
def test_whisper_hears_the_same_as_by_its_usual_loading_and_is_tuned_on_buckets(tmp_path, here):
    download("openai/whisper-tiny", model := tmp_path / "model")
    spoken = [
        subprocess.check_output(["flite", "-voice", "rms", "-t", it, "-o", "/dev/stdout"]) for it in SENTENCES
    ]
    samples = [
        soxr.resample(soundfile.read(io.BytesIO(file), dtype="float32")[0], 16_000, 22_050)[None]
        for file in spoken
    ]
    files = {
        "0.flac": by_soundfile(samples[0], 22_050, "FLAC"),
        "1.mp3": by_soundfile(samples[1], 22_050, "MP3"),
        "2.m4a": by_ffmpeg(samples[2], 22_050, "ipod", "aac"),
    }
    members = [
        it for n, file in enumerate(files.items()) for it in (file, (f"{n}.txt", SENTENCES[n].encode()))
    ]
    shard = write_tar(tmp_path / "x.tar", members)

    ours, _ = tarfeed.Loader(shard, (tarfeed.Audio(rate=16_000),), batch_size=3).read()
    usual = [soxr.resample(sound_by_ffmpeg(file)[0][0], 22_050, 16_000) for file in files.values()]
    processor = transformers.WhisperProcessor.from_pretrained(model)
    features = processor([*ours, *usual], sampling_rate=16_000, return_tensors="pt").input_features
    tokens = transformers.WhisperForConditionalGeneration.from_pretrained(model).generate(
        features, language="en"
    )
    heard = [words.strip() for words in processor.batch_decode(tokens, skip_special_tokens=True)]
    assert heard[:3] == heard[3:] == SENTENCES

    output = here("whisper_buckets", shard, "--model", model, "--budget", 4, "--steps", 1)
    assert float(re.search(r"loss (\S+)", output)[1]) < 5
    assert re.search(r"said ('.*'), heard \1", output)


def test_video_classification_learns_which_way_things_move(tmp_path, here):
    for name, step in [("left", 1), ("right", -1)]:
        (folder := tmp_path / "videos" / name).mkdir(parents=True)
        for seed in range(20):
            (folder / f"{seed}.mp4").write_bytes(film(scenes(6, 32, 32, seed + 99 * (step + 1))[::step]))
    command("pack", tmp_path / "videos", tmp_path / "shards")
    settings = ["--classes", 2, "--frames", 3, "--stride", 2, "--size", 24]
    assert "8 of 8 validation clips are right" in here("video_classification", tmp_path / "shards", *settings)


def test_several_pictures_are_pooled(tmp_path, here):
    def tinted(seed, channel):
        return encode(
            photo(seed, 32, 32).point([value * (at == channel) for at in range(3) for value in range(256)])
        )

    members = [
        member
        for n in range(32)
        for member in [
            (f"{n}.cls", b"%d" % (n % 3)),
            *((f"{n}.{at}.jpg", tinted(n + at, n % 3)) for at in range(1 + n % 4)),
        ]
    ]
    output = here("several_pictures", write_tar(tmp_path / "x.tar", members), "--classes", 3, "--size", 16)
    losses = np.array(re.findall(r"loss (\S+) on 80 pictures of 32 samples", output), float)
    assert len(losses) == 60 and losses[-1] < losses[0] / 10
