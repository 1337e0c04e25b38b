import av
import cv2
import numpy as np
import pytest

from compositor_d2 import UserError
from compositor_d2.inference.video import Video, write_video

FRAME_COUNT = 40


def encode_video(path, codec, first_pts=0, audio_seconds=0):
    """Frame i is noise, with a top left corner of brightness 6 i."""
    rng = np.random.default_rng(0)
    options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25, width=64, height=48, bit_rate=2_000_000)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for index in range(FRAME_COUNT):
            pixels = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
            pixels[:16, :16] = 6 * index
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = first_pts + index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            samples = np.zeros((1, 8000 * audio_seconds), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return path


def read_frame_indices(path):
    video = Video(path)
    indices = [round(frame[4:12, 4:12].mean() / 6) for frame in video]
    video.check_complete()
    return indices


@pytest.mark.parametrize(
    ("name", "codec"),
    [(name, "libx264") for name in ("a.mp4", "a.3gp", "a.mts", "a.mkv", "a.flv", "12:30.mov")]
    + [("a.avi", "mpeg4"), ("a.mpg", "mpeg2video"), ("a.wmv", "wmv2"), ("a.webm", "libvpx")],
)
def test_every_frame_is_read_in_order(tmp_path, monkeypatch, name, codec):
    encode_video(tmp_path / name, codec)
    monkeypatch.chdir(tmp_path)
    assert read_frame_indices(name) == list(range(FRAME_COUNT))


def test_a_video_trimmed_by_an_edit_list_is_complete(tmp_path):
    path = encode_video(tmp_path / "a.mp4", "libx264", first_pts=-15)
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == FRAME_COUNT
    assert read_frame_indices(path) == list(range(15, FRAME_COUNT))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_with_longer_audio_is_complete(tmp_path, name):
    path = encode_video(tmp_path / name, "libx264", audio_seconds=4)
    assert len(read_frame_indices(path)) == FRAME_COUNT


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_is_reported(tmp_path, name):
    path = encode_video(tmp_path / name, "mpeg4")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=rf"{name}: is truncated"):
        read_frame_indices(path)


def test_frames_after_a_corrupt_one_are_read_and_the_error_is_reported(tmp_path):
    path = encode_video(tmp_path / "a.mp4", "libx264")
    with av.open(str(path)) as container:
        position = list(container.demux())[20].pos
    content = path.read_bytes()
    path.write_bytes(content[:position] + 8 * b"\xff" + content[position + 8 :])
    video = Video(path)
    assert len(list(video)) > 30
    with pytest.raises(UserError, match="has corrupt frames"):
        video.check_complete()


def test_a_video_without_frames_leaves_no_output(tmp_path):
    content = (path := encode_video(tmp_path / "a.mp4", "libx264")).read_bytes()
    path.write_bytes(content[: content.index(b"mdat") + 4])
    with pytest.raises(UserError, match="has no frame"):
        write_video(tmp_path / "b.mp4", Video(path), 25)
    assert list(tmp_path.iterdir()) == [path]


def test_frames_are_rotated_as_opencv_rotates_them(tmp_path):
    path = tmp_path / "a.mp4"
    content = encode_video(path, "libx264").read_bytes()
    # The track header's display matrix, as a phone in portrait orientation writes it.
    start = content.index(b"tkhd") + 44
    matrix = np.array([0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    path.write_bytes(content[:start] + matrix + content[start + 36 :])
    frame = next(iter(Video(path)))
    assert frame.shape == (64, 48, 3) and frame[2:14, -14:-2].max() < 30
    assert np.abs(np.int16(frame) - cv2.VideoCapture(str(path)).read()[1][..., ::-1]).mean() < 8


@pytest.mark.parametrize("size", [(1, 1), (33, 47), (720, 1280)])
def test_the_output_is_browser_compatible_at_any_size(tmp_path, size):
    color = (200, 30, 90)
    write_video(tmp_path / "a.mp4", 3 * [np.full((*size, 3), color, np.uint8)], 30000 / 1001)
    with av.open(str(tmp_path / "a.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    content = (tmp_path / "a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    frames = np.stack(list(video := Video(tmp_path / "a.mp4")))
    assert frames.shape == (3, *(side + side % 2 for side in size), 3)
    assert np.abs(frames - np.int16(color)).max() <= 4 and video.fps * 1001 == 30000
