"""Audio and Duration, beside soundfile, soxr and FFmpeg."""

import functools
import gzip
import random
import struct

import numpy as np
import pytest
import soxr
import tarfeed
from recordings import (
    Pipe,
    by_ffmpeg,
    by_soundfile,
    decibels,
    film,
    scenes,
    sound_by_ffmpeg,
    sound_by_soundfile,
    tones,
)
from support import TARFEED, encode, photo, run, write_tar
from tarfeed import Audio, Duration, Loader

SECONDS = 3.1234
# For each kind of file: its rate, its channels, its writer and that one's arguments, and the reference decoder.
KINDS = {
    "wav": (16_000, 1, by_soundfile, ("WAV",), sound_by_soundfile),
    "wav u8": (8000, 1, by_soundfile, ("WAV", "PCM_U8"), sound_by_soundfile),
    "wav 24": (48_000, 2, by_soundfile, ("WAVEX", "PCM_24"), sound_by_soundfile),
    "wav float": (22_050, 6, by_soundfile, ("WAV", "FLOAT"), sound_by_soundfile),
    "wav ulaw": (8000, 1, by_soundfile, ("WAV", "ULAW"), sound_by_soundfile),
    "wav alaw": (8000, 2, by_soundfile, ("WAV", "ALAW"), sound_by_soundfile),
    "wav 32": (16_000, 32, by_soundfile, ("WAV", "PCM_32"), sound_by_soundfile),
    "wav double": (16_000, 1, by_soundfile, ("WAV", "DOUBLE"), sound_by_soundfile),
    "pcm in mkv": (16_000, 1, by_ffmpeg, ("matroska", "pcm_s24be"), sound_by_ffmpeg),
    "rf64": (11_025, 2, by_soundfile, ("RF64",), sound_by_soundfile),
    "flac": (44_100, 2, by_soundfile, ("FLAC",), sound_by_soundfile),
    "flac 24": (16_000, 1, by_soundfile, ("FLAC", "PCM_24"), sound_by_soundfile),
    "flac in ogg": (16_000, 1, by_ffmpeg, ("ogg", "flac"), sound_by_ffmpeg),
    "mp3": (44_100, 2, by_soundfile, ("MP3",), sound_by_soundfile),
    "mp3 24k": (24_000, 1, by_soundfile, ("MP3",), sound_by_soundfile),
    "mp3 8 kbit": (16_000, 1, by_ffmpeg, ("mp3", "libmp3lame", 8000), sound_by_soundfile),
    "mp3 by ffmpeg": (48_000, 2, by_ffmpeg, ("mp3", "libmp3lame"), sound_by_ffmpeg),
    "mp3 in mp4": (32_000, 1, by_ffmpeg, ("mp4", "libmp3lame"), sound_by_ffmpeg),
    "vorbis": (44_100, 2, by_soundfile, ("OGG", "VORBIS"), sound_by_soundfile),
    "vorbis 16k": (16_000, 1, by_soundfile, ("OGG", "VORBIS"), sound_by_soundfile),
    "opus": (48_000, 2, by_ffmpeg, ("ogg", "libopus"), sound_by_ffmpeg),
    "opus speech": (48_000, 1, by_ffmpeg, ("ogg", "libopus", 12_000), sound_by_soundfile),
    "opus 5.1": (48_000, 6, by_ffmpeg, ("ogg", "libopus", 400_000), sound_by_ffmpeg),
    "opus in webm": (48_000, 2, by_ffmpeg, ("webm", "libopus"), sound_by_ffmpeg),
    "opus in mp4": (48_000, 1, by_ffmpeg, ("mp4", "libopus"), sound_by_ffmpeg),
    "aac": (44_100, 2, by_ffmpeg, ("ipod", "aac", 128_000), sound_by_ffmpeg),
    "aac 16k": (16_000, 1, by_ffmpeg, ("ipod", "aac", 32_000), sound_by_ffmpeg),
    "aac in mkv": (48_000, 1, by_ffmpeg, ("matroska", "aac"), sound_by_ffmpeg),
    "adts": (22_050, 1, by_ffmpeg, ("adts", "aac"), sound_by_ffmpeg),
}
COMMON = ["wav", "flac", "mp3", "vorbis", "opus", "opus in webm", "aac", "adts"]


@functools.cache
def made(kind, seconds=SECONDS):
    rate, channels, write, arguments, _ = KINDS[kind]
    return write(tones(seconds, rate, channels), rate, *arguments)


def rows(*files):
    return tarfeed.from_rows([{"flac": file} for file in files])


def batch_of(files, spec, **settings):
    return Loader(rows(*files), {"x": spec}, batch_size=len(files), **settings).read()


def whole(file):
    return rows(file).decode(audio=True)[0]["flac"]


@pytest.mark.parametrize("kind", KINDS)
def test_it_agrees_with_the_reference_and_lines_up_with_what_was_encoded(kind):
    (rate, channels, *_, reference), file = KINDS[kind], made(kind)
    (samples, own_rate), (expected, _) = whole(file), reference(file)
    # There only the edit list tells of the padding, and FFmpeg leaves it in.
    expected = expected[:, : round(SECONDS * rate) if kind == "mp3 in mp4" else None]
    assert samples.dtype == np.float32 and own_rate == rate
    assert decibels(samples, expected) > (130 if kind.startswith(("wav", "rf64", "flac")) else 40)
    assert rows(file).column(Duration("flac"))[0] == np.float32(samples.shape[1] / rate)
    if kind != "adts":
        # FFmpeg notes no padding of AAC in Matroska.
        original = tones(SECONDS, rate, channels)[0]
        assert samples.shape[1] == len(original) or kind == "aac in mkv"
        assert np.corrcoef(samples[0, : len(original)], original)[0, 1] > 0.6

    for wanted in (16_000, 44_100):
        batch = batch_of([file], Audio(rate=wanted))
        assert decibels(batch["x"][0], soxr.resample(expected.mean(0), rate, wanted)) > 40
        assert batch["x_length"].tolist() == [batch["x"].shape[1]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_random_window_is_that_slice_of_the_whole(kind):
    rate, channels, *_ = KINDS[kind]
    for settings in ({"rate": rate, "channels": channels}, {"rate": 16_000 if rate != 16_000 else 24_000}):
        everything = batch_of([made(kind)], Audio(**settings))["x"][0].reshape(
            settings.get("channels", 1), -1
        )
        windows = batch_of([made(kind)] * 10, Audio(seconds=0.2, crop="random", **settings))["x"]
        starts = set()
        for window in windows.reshape(10, len(everything), -1):
            ends = np.lib.stride_tricks.sliding_window_view(everything[0], window.shape[1])
            start = (
                np.abs(ends[:, :: window.shape[1] // 40] - window[0, :: window.shape[1] // 40])
                .sum(1)
                .argmin()
            )
            part = everything[:, start : start + window.shape[1]]
            # Opus's music mode forgets where it started only by degrees.
            assert decibels(window, part) > 100 if "opus" in kind else np.array_equal(window, part)
            starts.add(start)
        assert len(starts) > 8


def test_a_window_of_long_speech_in_opus_is_exact():
    file = by_ffmpeg(tones(66, 8000), 8000, "ogg", "libopus", 8000, compression_level="0")
    window = batch_of([file], Audio(rate=48_000, seconds=4, crop="center"))["x"]
    assert np.array_equal(window, whole(file)[0][:, 31 * 48_000 : 35 * 48_000])


def test_sounds_are_cut_padded_and_mixed():
    long, short = tones(1, 8000, 2), tones(0.25, 8000, 1, seed=1)
    files = [by_soundfile(samples, 8000, "WAV", "FLOAT") for samples in (long, short)]
    padded = np.pad(short[0], (0, 6000))

    batch = batch_of(files, Audio(rate=8000))
    assert batch["x_length"].tolist() == [8000, 2000] and batch["x_length"].dtype == np.int64
    assert np.array_equal(batch["x"], [long.mean(0), padded])
    assert np.array_equal(batch_of(files, Audio(rate=8000, channels=2))["x"], [long, [padded] * 2])
    assert np.array_equal(batch_of(files, Audio(rate=8000, channels=3))["x"][0], [long.mean(0)] * 3)
    for crop, start in [("start", 0), ("center", 2000)]:
        batch = batch_of(files, Audio(rate=8000, seconds=0.5, crop=crop, channels=2))
        assert np.array_equal(batch["x"], [long[:, start : start + 4000], [padded[:4000]] * 2])
        assert batch["x_length"].tolist() == [4000, 2000]


def test_every_start_is_drawn_and_each_output_draws_its_own():
    ramp = by_soundfile(np.arange(1003, dtype="f4")[None], 1000, "WAV", "FLOAT")
    spec = Audio(rate=1000, seconds=1, crop="random")
    batch = Loader(rows(*[ramp] * 400), {"a": spec, "b": spec}, batch_size=400).read()
    assert np.bincount(batch["a"][:, 0].astype(int)).tolist() == pytest.approx([100] * 4, abs=30)
    assert 60 < np.sum(batch["a"][:, 0] == batch["b"][:, 0]) < 140


@pytest.mark.parametrize(
    ("rate", "wanted"), [(44_100, 16_000), (8000, 48_000), (44_101, 16_000), (384_000, 1000)]
)
def test_resampling_keeps_the_band_and_lets_nothing_fold_back(rate, wanted):
    time, edge = np.arange(rate * 2) / rate, min(rate, wanted) / 2

    def resampled(frequency):
        sine = np.sin(2 * np.pi * frequency * time).astype("f4")
        return batch_of([(sine, rate)], Audio(rate=wanted))["x"][0, wanted // 2 : -wanted // 2]

    exact = np.sin(2 * np.pi * 0.9 * edge * np.arange(wanted // 2, wanted * 3 // 2) / wanted)
    assert decibels(resampled(0.9 * edge), exact) > 80
    assert wanted > rate or np.abs(resampled(1.01 * edge)).max() < 1e-4


@pytest.mark.parametrize("kind", COMMON)
def test_sounds_of_a_few_samples_keep_their_length(kind):
    rate, *_, reference = KINDS[kind]
    for seconds in (0.03, 0.1):
        file = made(kind, seconds)
        assert whole(file)[0].shape[1] == (
            reference(file)[0].shape[1] if kind == "adts" else round(seconds * rate)
        )


def with_sizes(wav, riff, data):
    return wav[:4] + struct.pack("<I", riff) + wav[8:40] + struct.pack("<I", data) + wav[44:]


def test_files_as_programs_really_save_them_give_the_same():
    noise = random.Random(0).randbytes(30_000)
    id3 = b"ID3\4\0\0" + bytes(len(noise) >> shift & 127 for shift in (21, 14, 7, 0)) + noise
    ape = noise + b"APETAGEX" + struct.pack("<4I8x", 2000, len(noise) + 32, 1, 0)
    tag, wav = b"TAG" + b"\xff\xfb" * 62 + b"\0", made("wav")
    variants = {
        "wav": [
            *(
                with_sizes(wav, *sizes)
                for sizes in [(2**32 - 1,) * 2, (0x7FFFF024, 0x7FFFF000), (0, 0), (36, 0)]
            ),
            with_sizes(wav, len(wav), len(wav)),
            wav[:36] + b"LIST\5\0\0\0INFO?\0" + wav[36:] + b"id3 \4\0\0\0abcd",
            id3 + wav,
        ],
        "flac": [id3 + made("flac") + tag, made("flac") + bytes(100)],
        "mp3": [
            id3 + id3 + bytes(700) + made("mp3") + ape + tag,
            made("mp3") + bytes(9000),
            made("mp3") + id3,
        ],
        "vorbis": [made("vorbis") + tag],
        "aac": [made("aac") + noise],
        "opus in webm": [made("opus in webm") + noise],
    }
    for kind, files in variants.items():
        clean = whole(made(kind))[0]
        assert [np.array_equal(whole(file)[0], clean) for file in files] == [True] * len(files), kind
        assert set(rows(*files).column(Duration("flac"))) == {np.float32(clean.shape[1] / KINDS[kind][0])}


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("wav", "pcm_s16le", {}),
        ("flac", "flac", {}),
        ("mp3", "libmp3lame", {}),
        ("webm", "libopus", {"live": "1"}),
        ("mp4", "aac", {"movflags": "frag_keyframe+empty_moov", "frag_duration": "300000"}),
    ],
)
def test_files_that_were_written_to_a_pipe_are_whole(format, codec, options):
    file = by_ffmpeg(tones(1.1, 48_000), 48_000, format, codec, file=Pipe(), options=options)
    expected, _ = sound_by_ffmpeg(file)
    assert decibels(whole(file)[0], expected) > 40
    assert rows(file).column(Duration("flac"))[0] == np.float32(expected.shape[1] / 48_000)


def test_joined_files_chapters_and_fragments(tmp_path):
    assert whole(made("mp3 by ffmpeg") * 2)[0].shape[1] == pytest.approx(2 * SECONDS * 48_000, abs=2400)

    chapters, webm = bytes.fromhex("1043a770 8a 45b9 87 b6 85 73c4 82 0101"), made("opus in webm")
    void = webm.index(b"\xec\x01\0\0\0\0\0\0")
    rest = b"\xec\x01\0\0\0\0\0\0" + bytes([webm[void + 8] - len(chapters)])
    with_chapters = webm[:void] + chapters + rest + webm[void + len(chapters + rest) :]
    assert np.array_equal(whole(with_chapters)[0], whole(webm)[0])

    options = {"movflags": "dash+global_sidx+skip_trailer", "frag_duration": "300000"}
    fragments = by_ffmpeg(tones(1, 16_000), 16_000, "mp4", "aac", file=tmp_path / "x.mp4", options=options)
    assert whole(fragments)[0].shape[1] >= 16_000
    with pytest.raises(tarfeed.Error, match="cut short"):
        whole(fragments[: fragments.rindex(b"moof") - 4])


def test_the_counts_in_apples_tag_are_followed():
    def atom(name, contents):
        return struct.pack(">I", len(contents) + 8) + name + contents

    file = by_ffmpeg(tones(1, 44_100), 44_100, "ipod", "aac", options={"use_editlist": "0"})
    counts = atom(
        b"data", struct.pack(">II", 1, 0) + b" 00000000 00000840 000001CA 0000000000009C40 00000000"
    )
    tag = atom(
        b"----", atom(b"mean", b"\0\0\0\0com.apple.iTunes") + atom(b"name", b"\0\0\0\0iTunSMPB") + counts
    )
    movie, tags = file.rindex(b"moov") - 4, file.rindex(b"udta") - 4
    handler = atom(b"hdlr", bytes(8) + b"mdirappl" + bytes(9))
    tags_of_apple = atom(b"udta", atom(b"meta", bytes(4) + handler + atom(b"ilst", tag)))
    tagged = file[:movie] + atom(b"moov", file[movie + 8 : tags] + tags_of_apple)
    assert np.array_equal(whole(tagged)[0], whole(file)[0][:, 2112:42_112])


def test_the_sound_and_the_duration_of_a_video():
    sound = tones(1.5, 16_000)
    files = [film(scenes(50), format, sound=sound) for format in ("mp4", "matroska")]
    files.append(
        film(scenes(50, 64, 64), codec="libx265", sound=sound, x265__params="log-level=none:pools=none")
    )
    batch = batch_of(files, Audio(rate=16_000))
    assert all(decibels(one[:24_000], sound[0]) > 15 for one in batch["x"])
    files += [
        film(scenes(50), "avi", "mpeg4"),
        *(film(scenes(50), format, times=np.arange(1000, 1200, 4)) for format in ("mp4", "matroska")),
        film(scenes(50), "mp4", file=Pipe(), options={"movflags": "frag_keyframe+empty_moov"}),
        film(scenes(50), "matroska", file=Pipe(), options={"live": "1"}),
    ]
    assert rows(*files).column(Duration("flac")).tolist() == pytest.approx([2] * 8, abs=0.07)
    with pytest.raises(tarfeed.Error, match="no track of sound"):
        batch_of([film(scenes(5))], Audio(rate=16_000))


def test_decoded_sound_is_taken_in_its_usual_forms(tmp_path):
    samples, file = whole(made("flac"))[0], made("flac")
    spec = Audio("flac;flac.gz", rate=16_000, seconds=1, crop="center")
    forms = [
        (samples, 44_100),
        (np.float64(samples.T), np.int64(44_100)),
        ((samples * 32_768).astype("i2"), 44_100),
        {"array": samples.mean(0), "sampling_rate": 44_100, "path": None},
        {"bytes": file, "path": "a.flac"},
    ]
    expected = batch_of([file], spec)["x"]
    assert np.array_equal(batch_of(forms, spec)["x"], expected.repeat(len(forms), 0))
    assert len(set(rows(file, *forms).column(Duration("flac")))) == 1

    data = tarfeed.open(write_tar(tmp_path / "x.tar", [("0.flac.gz", gzip.compress(file))]))
    for staged in (data, data.decode(), data.decode(audio=True).map(dict)):
        assert np.array_equal(Loader(staged, {"x": spec}, batch_size=1).read()["x"], expected)
    assert data.decode()[0]["flac.gz"] == file
    for wrong in (samples, (samples, 44_100.5), (samples.astype("i8"), 44_100)):
        with pytest.raises(tarfeed.Error, match="not sound with its rate"):
            batch_of([wrong], spec)


@pytest.mark.parametrize("kind", COMMON)
def test_a_cut_file_is_bad_whatever_the_window(kind):
    file = made(kind)
    for size in (len(file) - 9, len(file) // 2 + 1, 30):
        with pytest.raises(tarfeed.Error, match=r'sample "0", field "flac": .* is cut short'):
            batch_of([file[:size]], Audio(rate=16_000, seconds=0.1))


@pytest.mark.parametrize("kind", [kind for kind in COMMON if kind != "wav"])
def test_a_hole_is_noticed(kind):
    file = made(kind)
    holed = file[: len(file) // 3] + bytes(len(file) // 3) + file[len(file) // 3 * 2 :]
    with pytest.raises(tarfeed.Error, match=r"damaged|cut short"):
        whole(holed)


def test_other_files_and_those_past_the_limits_name_the_cause():
    for file, cause in [
        (b"", r"empty \(0 bytes\)"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "it is text.*git-lfs"),
        (encode(photo(0, 600, 400)), "not a WAV, FLAC, MP3"),
        (random.Random(0).randbytes(1 << 20), "not a WAV, FLAC, MP3"),
        (bytes(50_000), "not a WAV, FLAC, MP3"),
        (by_soundfile(tones(0.1, 8000), 8000, "NIST"), "NIST SPHERE"),
        (by_ffmpeg(tones(0.1, 8000), 8000, "mov", "pcm_s24be"), "another codec"),
        (made("adts") + by_ffmpeg(tones(0.1, 8000), 8000, "adts", "aac"), "rate or channels change"),
        (film(scenes(5), "flv", "flv"), "FLV file are not read"),
        (made("vorbis") + made("vorbis 16k"), "several Ogg streams"),
        (by_soundfile(np.zeros((1, 0)), 8000, "WAV"), "no sound"),
        (by_soundfile(np.zeros((33, 99)), 8000, "WAV"), "33 channels, and the limit is 32"),
        (by_soundfile(np.zeros((1, 99)), 1, "WAV"), "rate is 1 Hz"),
        (by_soundfile(np.full((1, 99), np.nan), 8000, "WAV", "FLOAT"), "NaN"),
        (by_soundfile(tones(0.1, 8000), 8000, "WAV", "GSM610"), "kind that is not read.*convert it"),
        (by_ffmpeg(tones(0.1, 48_000, 6), 48_000, "ipod", "aac"), "more than two channels"),
        (by_ffmpeg(tones(0.1, 48_000), 48_000, "ipod", "alac"), "another codec"),
    ]:
        with pytest.raises(tarfeed.Error, match=cause):
            batch_of([file], Audio(rate=16_000))


def test_a_sound_past_the_limit_is_refused_and_still_gives_windows():
    file = by_soundfile(np.zeros((1, 700_000), "i2"), 1000, "FLAC")
    with pytest.raises(tarfeed.Error, match=r"700 seconds are more than the limit of 699.*seconds="):
        batch_of([file], Audio(rate=384_000))
    assert batch_of([file], Audio(rate=384_000, seconds=0.1, crop="random"))["x"].shape == (1, 38_400)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": 16}, "rate is 16; give a number of Hz"),
        ({"rate": 16_000, "crop": "random"}, "give seconds"),
        ({"rate": 16_000, "seconds": 160_000}, "up to 16777"),
        ({"rate": 16_000, "seconds": float("nan")}, "positive"),
        ({"rate": 16_000, "seconds": 1, "crop": "end"}, "crop"),
        ({"rate": 16_000, "channels": 0}, "channels is 0"),
    ],
)
def test_mistaken_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Audio(**settings)


@pytest.fixture
def speech(tmp_path):
    """A shard of sounds of many lengths and kinds, of which the sixth is cut."""
    kinds = ["wav", "flac 24", "mp3 24k", "vorbis 16k", "aac 16k"]
    files = [made(kinds[n % 5], 0.1 + n % 7 / 10) for n in range(24)]
    files[5] = files[5][:-99]
    names = ["wav", "flac", "mp3", "ogg", "m4a"]
    return write_tar(tmp_path / "x.tar", [(f"{n:02}.{names[n % 5]}", file) for n, file in enumerate(files)])


def by_key(batches):
    return [
        (key, samples[:length].tobytes())
        for batch in batches
        for key, samples, length in zip(batch["__key__"], batch["x"], batch["x_length"], strict=True)
    ]


@pytest.mark.parametrize("window", [{}, {"seconds": 0.3, "crop": "random"}])
def test_threads_ranks_and_resuming_change_nothing(speech, window):
    def loader(batch_size=4, **settings):
        fields = {"x": Audio(rate=8000, **window)}
        return Loader(speech, fields, batch_size=batch_size, shuffle=True, on_error="skip", **settings)

    expected = by_key(loader(threads=1))
    assert len(expected) == 23 and by_key(loader(threads=3)) == expected
    assert sorted(by_key(batch for rank in (0, 1) for batch in loader(2, rank=rank, world_size=2))) == sorted(
        expected
    )
    first, resumed = loader(), loader()
    before = by_key([first.read(), first.read()])
    resumed.load_state_dict(first.state_dict())
    assert before + by_key(resumed) == expected


def test_length_buckets_keep_their_budget_in_seconds(speech):
    data = tarfeed.open(speech)
    buckets = tarfeed.LengthBuckets(data.column(Duration("wav;flac;mp3;ogg;m4a")), budget=1.5)
    batches = list(Loader(data, {"x": Audio(rate=8000)}, batch_size=16, buckets=buckets, on_error="replace"))
    assert len(by_key(batches)) == 24 and all(batch["x"].size <= 12_000 for batch in batches)


def test_a_column_of_durations_fetches_only_the_starts(tmp_path, web):
    files = [made(kind, 20) for kind in ("wav", "flac 24", "mp3 by ffmpeg")]
    shard = write_tar(tmp_path / "x.tar", [(f"{n}.wav", file) for n, file in enumerate(files)])
    assert run(TARFEED, "index", shard).returncode == 0
    data = tarfeed.open(f"{web.url}/x.tar")
    assert data.column(Duration("wav")).tolist() == [20] * 3
    assert sum(request.sent for request in web.take()) < 100_000
    with pytest.raises(ValueError, match="no columns"):
        data.column(Audio(rate=8000))


def test_verify_checks_sound(speech):
    done = run(TARFEED, "verify", speech)
    assert done.returncode == 1 and "no decoder" not in done.stderr
    assert [line.split("\t")[1:3] for line in done.stdout.splitlines()] == [["05", "wav"]]
