"""Decodes the frames of a clip with PyAV, on a worker's thread. The native half crops and resizes them."""

import bisect
import io
import struct
from collections.abc import Container, Iterator
from typing import Any

import av
from av.sidedata.sidedata import SideDataContainer
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from ._native import BadSample

MAX_PIXELS = 8192 * 4352
MAX_FRAMES = 1 << 20
# Playlists are left out, since they make FFmpeg open whatever they name.
FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,gif"
# In these, each packet is one frame and has its time.
SEEKABLE_FORMATS = ("mov", "matroska")
SEEKABLE_CODECS = ("h264", "hevc", "vp9", "av1", "mpeg4", "mjpeg", "prores")
# EXIF's number for the signs of a display matrix's first two rows.
ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
REPLACE_IT = "replace or remove the sample"

Frames = Iterator[tuple[int, av.VideoFrame]]
"""Frames, each with its place in the clip."""


def clip(file: bytes, frames: int, stride: int, start: int) -> Iterator[tuple[int, int, int, bytes, int]]:
    """Each frame's place, height, width, RGB bytes and orientation. It may start anew at the first frame.

    `start` says which of the possible starts is taken, as a share of them in units of 2**-64.
    """
    reformatter = VideoReformatter()
    try:
        with _open(file) as container:
            for place, frame in _Track(container, frames, stride, start).decode():
                # A stream may change its size midway, and a clip has one crop.
                if place == 0:
                    height, width, orientation = frame.height, frame.width, _orientation(frame)
                rgb = reformatter.reformat(frame, width, height, "rgb24", threads=1)
                yield place, height, width, rgb.to_ndarray().tobytes(), orientation
    except av.FFmpegError as error:
        _check_memory(error)
        verdict = (
            "is damaged"
            if isinstance(error, av.InvalidDataError | MemoryError)
            else "cannot be decoded to RGB"
        )
        raise BadSample(f"the video {verdict} ({error.strerror})", REPLACE_IT) from None


def _open(file: bytes) -> Any:
    limits = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
    try:
        # FFmpeg would decode some frames to learn about the file, whatever their size.
        probing = {"skip_frame": "all"}
        return av.open(
            io.BytesIO(file), "r", container_options=limits, options=probing, metadata_errors="replace"
        )
    except av.FFmpegError as error:
        _check_memory(error)
        cause = f"it is not a sound MP4, Matroska, AVI or other video file (it begins with {file[:16]!r})"
        raise BadSample(cause, REPLACE_IT) from None


def _check_memory(error: Exception) -> None:
    """Raises if memory is really short. FFmpeg also says so of a file whose header claims an absurd size."""
    if isinstance(error, MemoryError):
        bytes(MAX_PIXELS * 32)


def _orientation(frame: av.VideoFrame) -> int:
    # `frame.side_data` would make a cycle, which keeps the frame until the garbage collector comes.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    a, b, _, c, d = (0,) * 5 if matrix is None else struct.unpack_from("5i", bytes(matrix))
    largest = max(abs(a), abs(b), 1)
    return ORIENTATIONS.get(
        (round(a / largest), round(b / largest), round(c / largest), round(d / largest)), 1
    )


class _Track:
    """A file's video as a list of packets, and the clip that is wanted of it."""

    def __init__(self, container: Any, frames: int, stride: int, start: int) -> None:
        cover = av.stream.Disposition.attached_pic
        stream = next((one for one in container.streams.video if not one.disposition & cover), None)
        if stream is None or stream.codec_context is None:
            cause = "it has no track of video" if stream is None else "PyAV has no decoder for its codec"
            raise BadSample(cause, REPLACE_IT)
        self._frames, self._stride, self._start = frames, stride, start
        self._codec = codec = stream.codec_context
        if codec.width * codec.height > MAX_PIXELS:
            cause = f"its frames have {codec.width} x {codec.height} pixels, and the limit is 8192 x 4352"
            raise BadSample(cause, "scale it down")
        # The workers decode clips side by side.
        codec.thread_count, codec.options = 1, {"max_pixels": str(MAX_PIXELS)}
        self._packets: list[Any] = []
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise BadSample("the video is cut short or damaged: a packet is not whole", REPLACE_IT)
            if len(self._packets) > MAX_FRAMES:
                raise BadSample(f"it has more than the limit of {MAX_FRAMES:,} frames", "split it")
            if packet.size:
                self._packets.append(packet)
        self._has_times = (
            container.format.name.startswith(SEEKABLE_FORMATS)
            and codec.codec.canonical_name in SEEKABLE_CODECS
        )

    def decode(self) -> Frames:
        """The frames that a decode from the start would give."""
        shown = [number for number, packet in enumerate(self._packets) if not packet.is_discard]
        if shown and self._can_seek():
            shown.sort(key=lambda number: self._packets[number].pts)
            wanted, found = [shown[number] for number in self._numbers(len(shown))], 0
            try:
                for place, frame in self._by_seeking(wanted):
                    found += 1
                    yield place, frame
            except av.InvalidDataError:
                pass
            if found == len(wanted):
                return
        yield from self._from_start(len(shown))

    def _numbers(self, count: int) -> range:
        """The numbers of the clip's frames in a video that has `count`."""
        span = (self._frames - 1) * self._stride + 1
        first = self._start * (max(count - span, 0) + 1) >> 64
        return range(first, min(first + span, count), self._stride)

    def _can_seek(self) -> bool:
        """Whether the times of the packets tell the numbers of their frames."""
        times = [packet.pts for packet in self._packets]
        if not self._has_times or None in times or len(set(times)) < len(times):
            return False
        # What was copied from AVI or a raw stream has times that only count its packets.
        is_only_counted = self._codec.has_b_frames and times == sorted(times)
        return bool(self._packets[0].is_keyframe and times[0] == min(times) and not is_only_counted)

    def _by_seeking(self, wanted: list[int]) -> Frames:
        """Decodes these packets from the key frames before them. It stops where a frame is not as expected."""
        packets = self._packets
        keys = [number for number, packet in enumerate(packets) if packet.is_keyframe]
        runs: list[range] = []
        for number in wanted:
            key = keys[bisect.bisect(keys, packets[number].pts, key=lambda key: packets[key].pts) - 1]
            earlier = runs.pop() if runs and key <= runs[-1].stop else range(key, key)
            runs.append(range(earlier.start, max(earlier.stop, number + 1)))

        places, expected = {packets[number].pts: place for place, number in enumerate(wanted)}, 0
        for run in runs:
            is_anchored = False
            for frame in self._frames_of(packets[run.start : run.stop], places):
                # A stream that refreshes a strip at a time marks frames as keys that still need earlier ones.
                is_anchored |= frame.pts == packets[run.start].pts and frame.pict_type == PictureType.I
                if frame.is_corrupt or (
                    frame.pts in places and not (is_anchored and places[frame.pts] == expected)
                ):
                    return
                if frame.pts in places:
                    yield expected, frame
                    expected += 1

    def _frames_of(self, packets: list[Any], times: Container[int] | None = None) -> Iterator[Any]:
        """Decodes some packets with a decoder that knows no others. Frames that are not at `times` may be left out."""
        codec = self._codec
        codec.flush_buffers()
        # No frame depends on one of H.264 that is not a reference, which cannot be said of HEVC.
        times = times if codec.name == "h264" else None
        for packet in packets:
            codec.skip_frame = "DEFAULT" if times is None or packet.pts in times else "NONREF"
            yield from codec.decode(packet)
        yield from codec.decode(None)

    def _from_start(self, count: int) -> Frames:
        """Counts frames as they come. If there are fewer than `count`, the clip is chosen again."""
        while count:
            numbers, count = self._numbers(count), 0
            for frame in self._frames_of(self._packets):
                if frame.is_corrupt:
                    raise BadSample(f"the video is damaged at frame {count}", REPLACE_IT)
                if count in numbers:
                    yield numbers.index(count), frame
                if count == numbers[-1]:
                    return
                count += 1
