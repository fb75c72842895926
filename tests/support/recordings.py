"""Makes files of sound and video, and decodes them with other libraries."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import soundfile

LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1"}


class Pipe(io.RawIOBase):
    """A file in which a muxer cannot go back to fill in sizes."""

    def __init__(self):
        self.written = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.written += data
        return len(data)

    def getvalue(self):
        return bytes(self.written)


def tones(seconds, rate, channels=1, seed=0, highest=3400):
    """Band-limited sound `[channels, time]` that never repeats, and fades in and out."""
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate

    def tone():
        swell = 0.6 + 0.4 * np.sin(rng.uniform(1, 9) * time + rng.uniform(0, 6))
        return swell * np.sin(
            2 * np.pi * rng.uniform(90, highest) * time + 9 * np.sin(rng.uniform(1, 4) * time)
        )

    fade = np.clip(np.minimum(time, time[::-1]) * 50, 0, 1)
    return np.float32([sum(tone() for _ in range(6)) * fade / 8 for _ in range(channels)])


def by_soundfile(samples, rate, format, subtype=None):
    with soundfile.SoundFile(file := io.BytesIO(), "w", rate, len(samples), subtype, format=format) as writer:
        # libsndfile's Vorbis encoder overflows its stack on a long block.
        for start in range(0, samples.shape[1], 1 << 16):
            writer.write(samples.T[start : start + (1 << 16)])
    return file.getvalue()


def by_ffmpeg(samples, rate, format, codec, bit_rate=96_000, file=None, options=None, **codec_options):
    file = file or io.BytesIO()
    with av.open(file, "w", format=format, options=options or {}) as container:
        stream = container.add_stream(
            codec, rate, codec_options, layout=LAYOUTS[len(samples)], bit_rate=bit_rate
        )
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", LAYOUTS[len(samples)])
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.read_bytes() if isinstance(file, Path) else file.getvalue()


def sound_by_ffmpeg(file):
    with av.open(io.BytesIO(file)) as container:
        planar, packets = av.AudioResampler("fltp"), list(container.demux(audio=0))
        frames = [one for packet in packets for frame in packet.decode() for one in planar.resample(frame)]
        # FFmpeg hands over the padding of an MP4's last packet, though it knows where that ends.
        end = packets[-2].pts + packets[-2].duration if "mp4" in container.format.name else None
    return np.concatenate([frame.to_ndarray() for frame in frames], 1)[:, :end], frames[0].sample_rate


def sound_by_soundfile(file):
    samples, rate = soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)
    return samples.T, rate


def decibels(got, expected):
    """How far the difference lies below the sound."""
    assert got.shape == expected.shape
    return 10 * np.log10(
        np.sum(np.float64(expected) ** 2) / max(np.sum(np.float64(got - expected) ** 2), 1e-30)
    )


def scenes(count, width=64, height=48, seed=0):
    """Frames `[count, height, width, 3]` of blotches that drift, so that no two are alike."""
    rng = np.random.default_rng(seed)
    canvas = (
        rng.integers(0, 256, (height // 8 + 1, (width + count) // 8 + 1, 3), np.uint8)
        .repeat(8, 0)
        .repeat(8, 1)
    )
    return np.stack([canvas[:height, number : number + width] for number in range(count)])


def film(
    frames,
    format="mp4",
    codec="libx264",
    times=None,
    turn=None,
    file=None,
    options=None,
    sound=None,
    **settings,
):
    """`times` are in hundredths of a second, and `turn` has the arguments of a display rotation."""
    file = file or io.BytesIO()
    with av.open(file, "w", format=format, options=options or {}) as container:
        stream = container.add_stream(
            codec, 25, {name.strip("_").replace("__", "-"): it for name, it in settings.items()}
        )
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = settings.get("pix_fmt", {"gif": "rgb8", "mjpeg": "yuvj420p"}.get(codec, "yuv420p"))
        stream.codec_context.thread_count = 1
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 100)
        if turn is not None:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        if sound is not None:
            track = container.add_stream("aac", 16_000, layout="mono")
            samples = av.AudioFrame.from_ndarray(sound, "fltp", "mono")
            samples.sample_rate, samples.pts = 16_000, 0
            container.mux([*track.encode(samples), *track.encode()])
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = number if times is None else int(times[number])
            frame.time_base = Fraction(1, 25 if times is None else 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def frames_by_ffmpeg(file):
    with av.open(io.BytesIO(file)) as container:
        return np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(video=0)])
