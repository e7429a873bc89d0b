"""Synthetic clips, for the guide's examples, tests and benchmarks."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import polars as pl
from skimage import data

from lacunary.fusion.extraction.decode import SAMPLE_RATE


def write_clip(
    path: Path,
    pictures: Iterable[tuple[float, np.ndarray]] = (),
    sound: np.ndarray | None = None,
    sound_start: float = 0.0,
    rotation: int = 0,
) -> Path:
    """Write RGB `pictures` at their seconds, and mono `sound`. A player turns the pictures left by `rotation`."""
    with av.open(str(path), "w") as container:
        audio = None if sound is None else container.add_stream("flac", SAMPLE_RATE, layout="mono")
        video = None
        for second, image in pictures:
            if video is None:
                video = container.add_stream("mpeg4", 25, height=image.shape[0], width=image.shape[1])
                video.codec_context.time_base = Fraction(1, 1_000)
                video.cctx.bit_rate = 1_500_000
                video.set_display_rotation(rotation)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts = round(1_000 * second)
            frame.time_base = Fraction(1, 1_000)
            container.mux(video.encode(frame))
        if video is not None:
            container.mux(video.encode(None))
        if audio is not None and sound is not None:
            samples = av.AudioFrame.from_ndarray((sound.clip(-1, 1)[None] * 32_767).astype(np.int16), "s16", "mono")
            samples.rate = SAMPLE_RATE
            samples.pts = round(sound_start * SAMPLE_RATE)
            samples.time_base = Fraction(1, SAMPLE_RATE)
            container.mux([*audio.encode(samples), *audio.encode(None)])
    return path


def generate_portrait(seconds: float) -> list[tuple[float, np.ndarray]]:
    """scikit-image's public-domain photograph of an astronaut, swaying, 25 times a second."""
    image = data.astronaut()
    times = np.arange(round(25 * seconds)) / 25
    lefts = (64 + 20 * np.sin(2 * times)).astype(int)
    return [(second, image[:240, left : left + 320]) for second, left in zip(times, lefts, strict=True)]


def generate_hum(pitch: float, seconds: float) -> np.ndarray:
    phase = 2 * np.pi * pitch * np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return np.sum([0.2 / harmonic * np.sin(harmonic * phase) for harmonic in range(1, 9)], axis=0)


def write_demo_clips(directory: str | Path, clips: int = 10) -> None:
    """Clips of a face and a low or a high hum, listed with that label in clips.csv."""
    Path(directory).mkdir(parents=True)
    rows = []
    for index in range(clips):
        label, pitch = (("low", 110), ("high", 220))[index % 2]
        write_clip(Path(directory, f"clip{index}.mp4"), generate_portrait(1), generate_hum(pitch + index, 1))
        rows.append({"id": f"clip{index}", "file": f"clip{index}.mp4", "label": label})
    pl.DataFrame(rows).write_csv(Path(directory, "clips.csv"))
