"""Decodes audio and video on one clock: presentation times from the start of the earliest stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from lacunary.errors import InputError
from lacunary.fusion.extraction.extractor import VERSION
from lacunary.io import limits

SAMPLE_RATE = 16_000
MAX_SECONDS = 7_200
_JUMP_SECONDS = 0.05
_SHORTFALL_SECONDS = 0.5
_RESTART_SECONDS = 0.5
_BARE_STREAMS = {"aac", "ac3", "eac3", "amr", "dts", "loas"}
"""Formats with no header that states a length."""


@dataclass(frozen=True)
class Sound:
    samples: np.ndarray
    """Mono at `RATE`, from second 0 of the clip."""
    is_decoded: np.ndarray
    """False before the stream starts and in its gaps; the samples there are zero."""


@dataclass(frozen=True)
class VideoFrame:
    start: float
    end: float
    frame: Any
    aspect: float
    """The pixel aspect ratio: width / height."""

    def to_array(self, side: int, colours: str) -> np.ndarray:
        """Return the frame upright, downscaled so that its shorter side is at most `side`."""
        width = self.frame.width * self.aspect
        height = self.frame.height
        scale = min(1, side / min(width, height))
        size = {"width": max(2, round(width * scale)), "height": max(2, round(height * scale))}
        image = self.frame.to_ndarray(format=colours, interpolation="AREA", **size)
        return np.ascontiguousarray(np.rot90(image, round(self.frame.rotation / 90)))


class Media:
    """A clip's streams. Damage that leaves part of it readable is gathered in `faults`.

    The extractor's `version` 1 used the first track of each kind, and FFmpeg's mix, which grows with the channels.
    """

    def __init__(self, path: Path, version: int = VERSION) -> None:
        self.version = version
        self.path = path
        self.faults = dict[str, str]()
        self.duration = 0.0
        with self._open() as container:
            streams = [stream for kind in ("audio", "video") if (stream := self._select_stream(container, kind))]
            if not streams:
                raise InputError("it has neither sound nor pictures")
            self.kinds = {stream.type for stream in streams}
            starts = [float(s.start_time * s.time_base) for s in streams if s.start_time is not None]
            self.origin = min(starts, default=0.0)
            # Matroska stores the end time, and other containers store the duration.
            self.declared_duration = (container.duration or 0) / av.time_base - self.origin * (
                "matroska" in container.format.name
            )
            if _is_duration_estimated(container, streams[0]):
                self.declared_duration = 0.0
        limits.check_size(path.name, "the length in seconds", round(self.declared_duration), MAX_SECONDS)

    def read_audio(self) -> Sound | None:
        """Return the mono audio; None if it is absent or silent."""
        runs: list[tuple[float, list[np.ndarray]]] = []
        resampler = None
        audio_format = None
        expected = 0.0
        for start, end, frame in self._iterate_timed_frames("audio"):
            frame_format = (frame.sample_rate, frame.format.name, frame.layout.name)
            if resampler is None or abs(start - expected) > _JUMP_SECONDS or frame_format != audio_format:
                if resampler is not None:
                    runs[-1][1].extend(_resample_to_mono(resampler, None))
                resampler = av.AudioResampler("flt", "mono" if self.version == 1 else None, SAMPLE_RATE)
                audio_format = frame_format
                expected = start
                runs.append((start, []))
            runs[-1][1].extend(_resample_to_mono(resampler, frame))
            expected += end - start
        if resampler is None:
            return None
        runs[-1][1].extend(_resample_to_mono(resampler, None))
        offset_runs = [(round(start * SAMPLE_RATE), np.concatenate(parts)) for start, parts in runs if parts]
        length = max((first + len(run) for first, run in offset_runs), default=0)
        samples = np.zeros(max(length, 0), np.float32)
        is_decoded = np.zeros(max(length, 0), bool)
        for first, run in offset_runs:
            run = run[max(-first, 0) :]
            first = max(first, 0)
            samples[first : first + len(run)] = run
            is_decoded[first : first + len(run)] = True
        return Sound(np.nan_to_num(samples, copy=False, posinf=0, neginf=0), is_decoded) if samples.any() else None

    def iterate_video_frames(self) -> Iterator[VideoFrame]:
        """Yield frames that each last until the next, whatever the frame rate."""
        with self._open() as container:
            stream = self._select_stream(container, "video")
            aspect = float((stream and stream.sample_aspect_ratio) or 1)
        last = None
        for start, end, frame in self._iterate_timed_frames("video"):
            if last is not None and start <= last.start:
                continue
            if last is not None:
                yield VideoFrame(last.start, start, last.frame, aspect)
            last = VideoFrame(start, end, frame, aspect)
        if last is not None:
            yield last

    def describe_damage(self) -> list[str]:
        """Return the faults seen while the streams were read."""
        if self.duration < 0.9 * self.declared_duration - 0.1 or (
            self.faults and self.duration < self.declared_duration - _SHORTFALL_SECONDS
        ):
            return [f"the file is truncated: it ends at {self.duration:.1f} s of {self.declared_duration:.1f} s"]
        return list(self.faults.values())

    def _iterate_timed_frames(self, kind: str) -> Iterator[tuple[float, float, Any]]:
        with self._open() as container:
            stream = self._select_stream(container, kind)
            end = 0.0
            shift = -self.origin
            opening = None
            for frame in self._decode_packets(container, stream) if stream else ():
                start = end if frame.time is None else frame.time + shift
                opening = start - shift if opening is None else opening
                # Concatenated streams, as in a chained Ogg, each restart their timestamps.
                restarted = kind == "audio" and start < end - _JUMP_SECONDS and start - shift < opening + _JUMP_SECONDS
                if restarted or start < end - _RESTART_SECONDS:
                    shift += end - start
                    start = end
                if kind == "audio":
                    end = start + frame.samples / frame.sample_rate
                else:
                    end = start + float(frame.duration * stream.time_base or 1 / (stream.average_rate or 25))
                limits.check_size(self.path.name, "the length in seconds", round(end), MAX_SECONDS)
                self.duration = max(self.duration, end)
                yield start, end, frame

    def _decode_packets(self, container: Any, stream: Any) -> Iterator[Any]:
        def record_fault() -> None:
            message = f"the {stream.type} is damaged or truncated near {self.duration:.1f} s"
            self.faults.setdefault(stream.type, message)

        try:
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    record_fault()
                    continue
                if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                    record_fault()
                yield from (frame for frame in frames if not frame.is_corrupt)
        except av.FFmpegError:
            record_fault()

    def _select_stream(self, container: Any, kind: str) -> Any:
        """Return the default stream of `kind`, ignoring cover art."""
        flags = av.stream.Disposition
        streams = [s for s in container.streams if s.type == kind and not s.disposition & flags.attached_pic]
        marked = [stream for stream in streams if stream.disposition & flags.default and self.version > 1]
        return next(iter(marked or streams), None)

    def _open(self) -> Any:
        try:
            # A playlist disguised as a clip must not fetch anything over the network.
            options = {"protocol_whitelist": "file"}
            return av.open(str(self.path.resolve()), options=options)
        except av.FFmpegError as error:
            raise InputError(f"it is truncated, damaged or not a media file ({error.strerror})") from None


def _is_duration_estimated(container: Any, stream: Any) -> bool:
    """FFmpeg then divides the size by the first frames' bit rate. An MP3 that states more than that has a header."""
    if container.format.name == "mp3":
        bit_rate = stream.cctx.bit_rate
        return (container.duration or 0) / av.time_base <= 1.01 * 8 * container.size / (bit_rate or 1)
    return container.format.name in _BARE_STREAMS


def _resample_to_mono(resampler: av.AudioResampler, frame: Any) -> list[np.ndarray]:
    """Resample `frame`, and average its channels."""
    return [part.to_ndarray().reshape(part.samples, -1).mean(axis=1) for part in resampler.resample(frame)]
