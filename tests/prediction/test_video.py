"""Time series: a video file, and frames whose numbers have no padding."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from cuplot_plugin.cli import main
from cuplot_plugin.data.video import VideoSamples
from tests.support import noise

av = pytest.importorskip("av")
FRAMES = noise(14, 16)


def write_video(path, frames=FRAMES, codec="ffv1", pixels="bgr0"):
    with av.open(path, "w") as container:
        stream = container.add_stream(
            codec, 10, pix_fmt=pixels, width=frames.shape[2], height=frames.shape[1]
        )
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def run(words):
    return main(f"{words} MODEL.ARCH net.py:ten TEST.BATCH_SIZE 8".split())


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_a_video_gets_the_answers_of_its_frames_in_their_natural_order(command):
    write_video("clip.mkv")
    Path("frames").mkdir()
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(f"frames/frame{number}.png")
    for name in ("clip.mkv", "frames"):
        assert run(f"predict {name} --keep-order --cfg folder/tent.yaml --out {name}.csv") == 0
    video, files = rows("clip.mkv.csv"), rows("frames.csv")
    assert [row["path"] for row in files] == [f"frame{number}.png" for number in range(14)]
    assert [(r["class"], r["confidence"]) for r in video] == [
        (r["class"], r["confidence"]) for r in files
    ]
    assert [video[12][key] for key in ("path", "frame", "seconds")] == [
        "clip.mkv#12",
        "12",
        "1.200",
    ]
    assert run("check clip.mkv --keep-order --out checked") == 0
    assert "clip.mkv#" in Path("checked/check.html").read_text()


def test_a_phones_sideways_video_is_turned_upright(tmp_path):
    frames = np.zeros((2, 16, 32, 3), np.uint8)
    frames[:, :8, :8] = 255
    write_video(path := tmp_path / "phone.mp4", frames, "mpeg4", "yuv420p")
    upright, clockwise = ([1, 0, 0, 0, 1, 0], [0, 1, 0, -1, 0, 0])
    before, after = (
        (np.array(matrix) << 16).astype(">i4").tobytes() for matrix in (upright, clockwise)
    )
    start, _, end = path.read_bytes().rpartition(before)  # The last matrix is the track's.
    path.write_bytes(start + after + end)
    image = VideoSamples(path).read(1)
    assert image.shape == (3, 32, 16)
    assert torch.all(image[:, :6, -6:] > 200)


@pytest.mark.parametrize(
    ("content", "flag", "message"),
    [
        (None, "", "Add --keep-order"),
        ("no video", "--keep-order", "Cannot read the video"),
        ("ffconcat version 1.0\nfile other.mkv", "--keep-order", "Cannot read the video"),
    ],
)
def test_a_mistake_is_named_and_a_playlist_is_not_followed(command, capsys, content, flag, message):
    write_video("clip.mkv"), write_video("other.mkv")
    if content:
        Path("clip.mkv").write_text(content)
    assert run(f"predict clip.mkv --out out.csv {flag}") == 2
    assert message in capsys.readouterr().err
