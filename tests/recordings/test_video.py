"""Video, beside PyAV's decode from the start."""

import functools
import io

import av
import numpy as np
import pytest
import tarfeed
from recordings import Pipe, by_ffmpeg, film, frames_by_ffmpeg, scenes, tones
from support import output_of, run_python, write_tar
from tarfeed import Image, Loader, Video, augment

AS_STORED = {"size": (48, 64), "crop": "none", "layout": "hwc"}
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 30, 70))
KINDS = {
    "h264": {"g": "12", "bf": "3", "b_strategy": "0"},
    "h264, open groups": {"x264__params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"},
    "h264, intra refresh": {"x264__params": "keyint=12:intra-refresh=1:bframes=0"},
    "h264, variable rate": {"times": UNEVEN, "g": "12", "bf": "3"},
    "h264, edited start": {"times": np.arange(70) * 4 - 20, "g": "12"},
    "h264, 10 bits": {"pix_fmt": "yuv420p10le", "g": "12"},
    "h264 in mkv": {"format": "matroska", "times": UNEVEN, "g": "12", "bf": "3"},
    "h264 in fragments": {"options": {"movflags": "frag_keyframe+empty_moov"}, "g": "12"},
    "h264 in ts": {"format": "mpegts", "g": "12"},
    "hevc": {"codec": "libx265", "x265__params": "keyint=12:log-level=none:pools=none"},
    "vp8": {"format": "webm", "codec": "libvpx", "g": "12", "auto__alt__ref": "1"},
    "vp9": {"format": "webm", "codec": "libvpx-vp9", "g": "12", "cpu__used": "8"},
    "av1": {"format": "matroska", "codec": "libsvtav1", "g": "12"},
    "mpeg4 in avi": {"format": "avi", "codec": "mpeg4", "g": "12", "bf": "2"},
    "flv": {"format": "flv", "codec": "flv"},
    "wmv": {"format": "asf", "codec": "wmv2"},
    "gif": {"format": "gif", "codec": "gif"},
}


@functools.cache
def made(kind="h264", count=70):
    return film(scenes(count), **KINDS[kind])


def batch_of(files, *specs, **settings):
    data = tarfeed.from_rows([{"mp4": file} for file in files])
    return Loader(data, dict(zip("xy", specs, strict=False)), batch_size=len(files), **settings).read()


def start_of(clip, frames):
    return next(number for number, frame in enumerate(frames) if np.array_equal(frame, clip[0]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "stride"), [(5, 1), (4, 3), (3, 29)])
def test_frames_are_those_of_a_decode_from_the_start(kind, count, stride):
    frames, starts = frames_by_ffmpeg(made(kind)), set()
    batch = batch_of([made(kind)] * 16, Video(frames=count, stride=stride, **AS_STORED))
    for clip in batch["x"]:
        starts.add(start := start_of(clip, frames))
        assert np.array_equal(clip, frames[start::stride][:count])
    assert len(starts) > 4 and batch["x_length"].tolist() == [count] * 16


def test_times_that_only_count_the_packets_are_not_trusted():
    source, file = av.open(io.BytesIO(made())), io.BytesIO()
    with source, av.open(file, "w", format="mp4") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(list(source.demux())[:-1]):
            packet.stream, packet.pts, packet.dts = stream, number * packet.duration, number * packet.duration
            target.mux(packet)
    frames = frames_by_ffmpeg(made())
    for clip in batch_of([file.getvalue()] * 16, Video(frames=4, stride=3, **AS_STORED))["x"]:
        assert np.array_equal(clip, frames[start_of(clip, frames) :: 3][:4])


def test_little_more_than_the_clip_is_decoded(monkeypatch):
    from tarfeed import _video

    class Counting:
        def __init__(self, codec):
            vars(self)["codec"] = codec

        def __getattr__(self, name):
            return getattr(self.codec, name)

        def __setattr__(self, name, value):
            setattr(self.codec, name, value)

        def decode(self, packet):
            decoded.extend(frames := self.codec.decode(packet))
            return frames

    def decode(track):
        track._codec = Counting(track._codec)
        return original(track)

    original, decoded = _video._Track.decode, []
    monkeypatch.setattr(_video._Track, "decode", decode)
    for kind in ("h264", "h264, open groups", "h264 in mkv", "hevc", "vp9", "av1"):
        decoded.clear()
        batch_of([made(kind)], Video(frames=2, start="center", size=8), epochs=1)
        assert 2 <= len(decoded) <= 20, kind


def test_clips_start_where_asked_and_short_ones_repeat_their_last_frame():
    files = [made(), made(count=8), made(count=1)]
    long, short, single = map(frames_by_ffmpeg, files)
    for start, first in [("start", 0), ("center", 30)]:
        batch = batch_of(files, Video(frames=4, stride=3, start=start, **AS_STORED))
        assert np.array_equal(batch["x"], [long[first::3][:4], short[[0, 3, 6, 6]], single[[0] * 4]])
        assert batch["x_length"].tolist() == [4, 3, 1]
    clips = batch_of([files[1]] * 40, Video(frames=3, stride=2, **AS_STORED))["x"]
    assert {start_of(clip, short) for clip in clips} == {0, 1, 2, 3}


def test_packets_that_give_no_frame_are_not_counted():
    source, file = av.open(io.BytesIO(made("h264 in ts", 20))), io.BytesIO()
    with source, av.open(file, "w", format="mpegts") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        # A recording that starts between key frames.
        for packet in list(source.demux())[3:-1]:
            packet.stream = stream
            target.mux(packet)
    frames = frames_by_ffmpeg(file.getvalue())
    batch = batch_of([file.getvalue()] * 20, Video(frames=6, **AS_STORED))
    assert len(frames) == 8 and {start_of(clip, frames) for clip in batch["x"]} == {0, 1, 2}
    assert all(np.array_equal(clip, frames[start_of(clip, frames) :][:6]) for clip in batch["x"])


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_rotation_is_honoured(degrees, is_mirrored):
    file = film(scenes(3), turn=(degrees, is_mirrored))
    stored = frames_by_ffmpeg(file)
    upright = np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if is_mirrored else 1]
    turned = Video(frames=3, **AS_STORED | {"size": upright.shape[1:3]})
    batch = batch_of([file], turned, Video(frames=3, exif=False, **AS_STORED))
    assert np.array_equal(batch["x"][0], upright) and np.array_equal(batch["y"][0], stored)


def test_a_clip_takes_the_one_draw_that_each_frame_would_take_alone():
    settings = {"size": 24, "crop": "random", "flip": True, "dtype": "float16", "mean": 0.5, "views": 2}
    settings |= {"augment": [augment.RandAugment(), augment.RandomErasing(1)], "report_crop": True}
    batch = batch_of([made(count=3)] * 6, Video(frames=4, **settings))
    assert batch["x"].shape == (6, 2, 4, 3, 24, 24) and len({crop.tobytes() for crop in batch["x_crop"]}) == 6
    for number, frame in enumerate(frames_by_ffmpeg(made(count=3))[[0, 1, 2, 2]]):
        alone = batch_of([frame] * 6, Image("mp4", **settings))
        assert np.array_equal(batch["x"][:, :, number], alone["x"]) and np.array_equal(
            batch["x_crop"], alone["x_crop"]
        )


def test_a_video_that_is_like_another_takes_its_start_and_its_crop():
    leader = Video(frames=3, size=24, crop="random", flip=True)
    batch = batch_of([made()] * 6, leader, Video(frames=3, size=24, like="x"))
    assert np.array_equal(batch["x"], batch["y"])
    with pytest.raises(ValueError, match="same `most` or `frames`"):
        batch_of([made()], leader, Image("mp4", size=24, like="x"))


def test_aspect_buckets_size_a_clip():
    buckets, spec = (
        tarfeed.AspectBuckets([(12, 16), (16, 12)], shapes=[(48, 64)]),
        Video(frames=2, size="bucket"),
    )
    assert batch_of([made()], spec, buckets=buckets)["x"].shape == (1, 2, 3, 12, 16)
    with pytest.raises(ValueError, match="as shapes"):
        batch_of([made()], spec, buckets=tarfeed.AspectBuckets([(12, 16)]))


def test_bad_files_name_the_cause(tmp_path, web):
    streamed = film(scenes(30), "matroska", file=Pipe(), options={"live": "1"})
    damaged = bytearray(made())
    damaged[len(damaged) // 4 : len(damaged) // 2] = bytes(len(damaged) // 2 - len(damaged) // 4)
    huge = film(np.zeros((1, 4400, 8200, 3), "u1"), "mov", "mjpeg")
    for file, cause in [
        (b"", r"empty \(0 bytes\)"),
        (b"<html><body>Sign in</body></html>", "a web page"),
        (f"#EXTM3U\n#é\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{web.url}/a.ts\n".encode(), "not a sound MP4"),
        (bytes(9999), "not a sound MP4"),
        *(
            (file[:size], "cut short")
            for file in (
                streamed,
                *map(made, ["h264", "vp9", "mpeg4 in avi", "h264 in ts", "flv", "gif", "wmv"]),
            )
            for size in (-9, 999)
        ),
        (bytes(damaged), "damaged"),
        (by_ffmpeg(tones(0.1, 16_000), 16_000, "ipod", "aac"), "no track of video"),
        (huge, "8200 x 4400 pixels, and the limit"),
        (scenes(2), "Image with `most`"),
    ]:
        with pytest.raises(tarfeed.Error, match=f'sample "0", field "mp4": .*{cause}'):
            batch_of([file], Video(frames=70, size=8))
    assert not web.take()


def test_threads_ranks_resuming_and_bad_samples_change_nothing(tmp_path):
    files = [made("vp9")[:-9] if n == 5 else made(["h264", "vp9"][n % 2]) for n in range(12)]
    shard = write_tar(
        tmp_path / "x.tar", [(f"{n}.{['mp4', 'webm'][n % 2]}", file) for n, file in enumerate(files)]
    )

    def loader(batch_size=4, **settings):
        fields = {"x": Video(frames=3, stride=2, size=16, crop="random")}
        return Loader(shard, fields, batch_size=batch_size, shuffle=True, on_error="skip", **settings)

    def by_key(batches):
        return [
            (key, clip.tobytes()) for it in batches for key, clip in zip(it["__key__"], it["x"], strict=True)
        ]

    expected = by_key(loader(threads=1))
    assert len(expected) == 11 and by_key(loader(threads=3)) == expected
    assert sorted(by_key(batch for rank in (0, 1) for batch in loader(2, rank=rank, world_size=2))) == sorted(
        expected
    )
    first, resumed = loader(), loader()
    before = by_key([first.read()])
    resumed.load_state_dict(first.state_dict())
    assert before + by_key(resumed) == expected


def test_memory_stays_flat_without_the_collector_and_a_program_ends_in_the_middle(tmp_path):
    shard = write_tar(tmp_path / "x.tar", [("0.mp4", film(scenes(3, 640, 480), turn=(90, False)))])
    code = """
        import gc, resource
        gc.disable()
        loader = tarfeed.Loader(sys.argv[1], {"x": tarfeed.Video(frames=1, size=8)}, batch_size=1, threads=2, steps=999)
        for steps in (30, 100):
            [loader.read() for _ in range(steps)]
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
    """
    before, after = map(int, output_of(run_python(code, shard)).split())
    assert after - before < 20


def test_without_pyav_the_error_names_the_extra():
    done = run_python("sys.modules['av'] = None; tarfeed.Video(frames=2, size=8)")
    assert "Video needs av; run `pip install 'tarfeed[video]'`" in done.stderr


@pytest.mark.parametrize("settings", [{"frames": 0}, {"frames": 4097}, {"stride": 0}, {"start": "end"}])
def test_mistaken_settings_are_refused(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} is"):
        Video(**{"frames": 2, "size": 8} | settings)
