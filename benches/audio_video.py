"""Windows of sound and clips of video, beside soundfile with soxr and torchcodec: python benches/audio_video.py PHOTOS

torchcodec must be installed, with the FFmpeg libraries that it loads. A further argument picks cases by their names.
"""

import io
import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
import soxr
import tarfeed
import torch
from PIL import Image
from shards import find_photos
from torchcodec.decoders import AudioDecoder, VideoDecoder
from torchvision.transforms.v2 import functional

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from recordings import by_ffmpeg, by_soundfile, film, tones

ROUNDS, RATE, SECONDS, WINDOW = 7, 16_000, 30, 10
FRAMES, STRIDE, SIDE = 16, 4, 224
SOUNDS = {
    "WAV, 16 kHz": (16_000, 1, by_soundfile, "WAV"),
    "WAV, 44.1 kHz stereo": (44_100, 2, by_soundfile, "WAV"),
    "FLAC, 16 kHz": (16_000, 1, by_soundfile, "FLAC"),
    "FLAC, 44.1 kHz stereo": (44_100, 2, by_soundfile, "FLAC"),
    "MP3, 24 kHz": (24_000, 1, by_ffmpeg, "mp3", "libmp3lame", 64_000),
    "MP3, 44.1 kHz stereo": (44_100, 2, by_ffmpeg, "mp3", "libmp3lame", 128_000),
    "Vorbis, 44.1 kHz stereo": (44_100, 2, by_soundfile, "OGG", "VORBIS"),
    "Opus, stereo": (48_000, 2, by_ffmpeg, "ogg", "libopus", 96_000),
    "Opus, speech mode": (48_000, 1, by_ffmpeg, "ogg", "libopus", 12_000),
    "AAC, 44.1 kHz stereo": (44_100, 2, by_ffmpeg, "ipod", "aac", 128_000),
}


def sound(rate: int, channels: int, write: Callable[..., bytes], *arguments: object) -> bytes:
    """Noise under the tones gives the codecs a real recording's work."""
    samples = tones(SECONDS, rate, channels)
    return write(
        samples + np.random.default_rng(0).normal(0, 0.01, samples.shape).astype("f4"), rate, *arguments
    )


def video(photos: list[Path]) -> bytes:
    """Ten seconds of 360p that zoom into two photos, with x264's default settings and a key frame every 150."""
    pictures = [Image.open(path).convert("RGB").resize((1280, 720)) for path in photos[:2]]
    boxes = [(2 * step, step, 1280 - step, 720 - step) for step in range(150)]
    return film(
        [np.asarray(picture.resize((640, 360), box=box)) for picture in pictures for box in boxes], g="150"
    )


def window_by_soundfile(file: bytes) -> object:
    with soundfile.SoundFile(io.BytesIO(file)) as reader:
        rate = reader.samplerate
        reader.seek(random.randrange(reader.frames - WINDOW * rate))
        samples = reader.read(WINDOW * rate, "float32")
    # NumPy's own mean over a short last axis would take longer than the decoding.
    mono = samples if samples.ndim == 1 else (samples[:, 0] + samples[:, 1]) * 0.5
    return mono if rate == RATE else soxr.resample(mono, rate, RATE)


def window_by_torchcodec(file: bytes) -> object:
    start = random.uniform(0, SECONDS - WINDOW)
    return AudioDecoder(file, sample_rate=RATE, num_channels=1).get_samples_played_in_range(
        start, start + WINDOW
    )


def clip_by_torchcodec(mode: str, file: bytes) -> object:
    decoder = VideoDecoder(file, seek_mode=mode, num_ffmpeg_threads=1)
    start = random.randrange(len(decoder) - (FRAMES - 1) * STRIDE)
    frames = decoder.get_frames_in_range(start, start + (FRAMES - 1) * STRIDE + 1, STRIDE).data
    return functional.center_crop(functional.resize(frames, [SIDE]), [SIDE]).contiguous()


def timed(work: Callable[[], object], count: int, clock: Callable[[], float] = time.process_time) -> float:
    """Milliseconds for each of the `count` samples that `work` makes."""
    started = clock()
    work()
    return 1000 * (clock() - started) / count


def compare(
    name: str, file: bytes, spec: tarfeed.Spec, rivals: dict[str, Callable[[bytes], object]], count: int
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with tarfeed.ShardWriter(f"{folder}/%d.tar") as writer:
            for number in range(count):
                writer.write({"__key__": str(number), "bin": file})

        def ours(threads: int, seed: int) -> None:
            for _ in tarfeed.Loader(folder, (spec,), batch_size=4, threads=threads, epochs=1, seed=seed):
                pass

        def theirs(rival: Callable[[bytes], object]) -> None:
            for _ in range(count):
                rival(file)

        rounds, gains = [], []
        for seed in range(ROUNDS):
            works = [partial(ours, 1, seed), *(partial(theirs, rival) for rival in rivals.values())]
            rounds.append([timed(work, count) for work in works])
            one, two = (timed(partial(ours, threads, seed), count, time.perf_counter) for threads in (1, 2))
            gains.append(one / two)
    times = dict(zip(["tarfeed", *rivals], np.median(rounds, 0), strict=True))
    best = int(np.argmin(list(times.values())[1:])) + 1
    ratios = [costs[0] / costs[best] for costs in rounds]
    print(
        f"{name:26}{median(ratios):.2f} of the best ({min(ratios):.2f} to {max(ratios):.2f}),",
        f"two threads {median(gains):.2f};",
        ", ".join(f"{who} {cost:.2f} ms" for who, cost in times.items()),
        flush=True,
    )


def main(photos: Path, only: str = "") -> None:
    torch.set_num_threads(1)
    window = tarfeed.Audio("bin", rate=RATE, seconds=WINDOW, crop="random")
    for name, settings in SOUNDS.items():
        rivals = {"torchcodec": window_by_torchcodec} | (
            {} if "AAC" in name else {"soundfile": window_by_soundfile}
        )
        if only in name:
            compare(
                name,
                sound(*settings),
                window,
                rivals,
                {"WAV, 16 kHz": 2000, "WAV, 44.1 kHz stereo": 300}.get(name, 80),
            )
    if only in "H.264":
        clips = {
            f"torchcodec, {mode}": partial(clip_by_torchcodec, mode) for mode in ("exact", "approximate")
        }
        spec = tarfeed.Video("bin", frames=FRAMES, stride=STRIDE, size=SIDE)
        compare("H.264", video(find_photos(photos)), spec, clips, 40)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
