"""Reading frames from a video file or a camera, and writing H.264 video."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from ..errors import UserError
from ..utils.file_io import write_atomically
from ..utils.image_io import check_image_size

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"}
    | {".mts", ".m2ts", ".ts", ".wmv", ".flv", ".ogv"}
)
DEFAULT_FPS = 30
MAX_MISSING_SECONDS = 0.25  # headers round durations, and audio codecs pad them
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M


class Video:
    """Iterates over the upright (H, W, 3) uint8 RGB frames of a file, or of a camera by index."""

    def __init__(self, source: str | Path | int) -> None:
        self.source = source
        self.fps: Fraction | float = DEFAULT_FPS
        self.frame_count: int | None = None  # an estimate, for progress bars
        self._error: str | None = None
        if isinstance(source, int):
            return
        with self._open_container() as container:
            stream = container.streams.video[0]
            check_image_size(source, stream.width, stream.height)
            self.fps = stream.average_rate or stream.guessed_rate or DEFAULT_FPS
            self.frame_count = round(_get_declared_duration(container) * self.fps) or None

    def __iter__(self) -> Iterator[np.ndarray]:
        return _read_camera(self.source) if isinstance(self.source, int) else self._read_file()

    def check_complete(self) -> None:
        """After iterating: raise if the file was truncated or corrupt, which only ends the loop."""
        if self._error:
            raise UserError(f"{self.source}: {self._error}")

    def _open_container(self) -> InputContainer:
        try:
            # FFmpeg would parse a relative path with a colon as a URL.
            path = str(Path(self.source).absolute())  # type: ignore[arg-type]
            container = av.open(path, metadata_errors="replace")
        except av.FFmpegError as error:
            message = f"{self.source}: cannot be opened as a video ({error.strerror})"
            raise UserError(message) from error
        if not container.streams.video or container.streams.video[0].codec_context is None:
            container.close()
            raise UserError(f"{self.source}: has no video stream that can be decoded")
        return container

    def _read_file(self) -> Iterator[np.ndarray]:
        reformatter, size = VideoReformatter(), None
        with self._open_container() as container:
            for frame in self._decode_frames(container):
                size = size or (frame.width, frame.height)  # it can change mid-stream
                pixels = reformatter.reformat(frame, *size, "rgb24").to_ndarray()
                yield np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))

    def _decode_frames(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        frame_count, end_time, duration = 0, 0.0, _get_declared_duration(container)
        try:
            # Audio packets count toward the end time, as the duration covers every stream.
            for packet in container.demux():
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = (timestamp + (packet.duration or 0)) * packet.time_base
                    end_time = max(end_time, float(end))
                try:
                    frames = stream.decode(packet) if packet.stream is stream else []
                except av.InvalidDataError:
                    if frame_count:  # a recording may start before its first keyframe
                        self._error = (
                            f"is truncated or has corrupt frames after frame {frame_count}"
                        )
                    continue
                frame_count += len(frames)
                yield from frames
        except av.FFmpegError as error:
            self._error = f"cannot be read after {frame_count} frames ({error.strerror})"
        if not frame_count:
            raise UserError(f"{self.source}: has no frame that can be decoded")
        if duration - end_time > max(MAX_MISSING_SECONDS, 2 / self.fps):
            self._error = (
                f"is truncated: it ends after {frame_count} frames, "
                f"at {end_time:.1f} of {duration:.1f} seconds"
            )


def _get_declared_duration(container: InputContainer) -> float:
    """Seconds according to the header, or 0. An MP4's frame count includes trimmed frames."""
    stream = container.streams.video[0]
    if container.format.name == "avi" and stream.time_base:  # FFmpeg scales it by the file size
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base


def _read_camera(index: int) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(index)
    try:
        has_frame, frame = capture.read()
        if not has_frame:
            raise UserError(f"camera {index}: cannot be opened")
        while has_frame:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            has_frame, frame = capture.read()
    finally:
        capture.release()


def write_video(path: Path, frames: Iterable[np.ndarray], fps: Fraction | float) -> None:
    """Save RGB frames as an MP4 that browsers play: H.264, yuv420p, with the index first.

    yuv420p needs even sides, so an odd side gains a copy of its last row or column.
    """
    with (
        write_atomically(path) as temporary_path,
        av.open(str(temporary_path.absolute()), "w", "mp4", {"movflags": "+faststart"}) as output,
    ):
        rate = Fraction(fps).limit_denominator(1001)
        stream = output.add_stream("libx264", rate, {"preset": "superfast", "crf": "21"})
        stream.pix_fmt, stream.thread_type = "yuv420p", "AUTO"
        # OpenCV converts with BT.601. Without the tag, players assume BT.709 for HD sizes.
        stream.codec_context.colorspace = _BT601
        for index, pixels in enumerate(frames):
            height, width = pixels.shape[:2]
            if height % 2 or width % 2:
                pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
            if index == 0:
                stream.height, stream.width = pixels.shape[:2]
            planes = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        output.mux(stream.encode())
