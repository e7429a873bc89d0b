"""Extracts one clip's tables. Arguments are picklable, so that any worker can run it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import av
import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.fusion.data.dataset import MAX_WORDS, build_column_names
from lacunary.fusion.extraction import faces, speech
from lacunary.fusion.extraction.acoustics import compute_acoustic_features
from lacunary.fusion.extraction.clips import Clip
from lacunary.fusion.extraction.decode import Media, Sound
from lacunary.fusion.extraction.extractor import Extractor
from lacunary.fusion.extraction.images import embed_image, load_image_encoder
from lacunary.fusion.extraction.openface import read_openface
from lacunary.fusion.extraction.spelling import normalize_word
from lacunary.fusion.pretrained import Pretrained
from lacunary.fusion.text.embedding import encode_texts, load_encoder
from lacunary.io import limits

MODALITIES = ("text", "audio", "vision")
IMAGE = "image"
"""The modality of whole images. A data set has its table only if it has any."""
# The tokenizers are not thread-safe, and PyTorch already uses all cores for one clip.
_EXTRACTION_LOCK = threading.Lock()


@dataclass(frozen=True)
class ExtractedClip:
    entry: dict[str, Any]
    """The clip's fields for its manifest entry."""
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)


class _ModelLoadError(Exception):
    """A model failed to load. This aborts the run instead of failing each clip."""


def extract_clip(extractor: Extractor, clip: Clip) -> ExtractedClip:
    """Return the clip's tables and manifest entry. A fault in the clip is recorded in the entry, not raised."""
    with _EXTRACTION_LOCK:
        try:
            return _extract(clip, extractor)
        except (InputError, OSError, av.FFmpegError) as error:
            return ExtractedClip(_build_entry({}, [str(error)], 0.0))
        except _ModelLoadError as error:
            raise InputError(str(error)) from None


def _load_model[Loaded](load: Callable[..., Loaded], *arguments: Any) -> Loaded:
    """Call `load`, and convert its InputError to _ModelLoadError."""
    try:
        return load(*arguments)
    except InputError as error:
        raise _ModelLoadError(str(error)) from error


def _extract(clip: Clip, extractor: Extractor) -> ExtractedClip:
    if clip.source is None or not clip.source.is_file():
        raise InputError("the file does not exist")
    tables: dict[str, pl.DataFrame] = {}
    reasons: list[str] = []
    duration, sound = (0.0, None) if clip.file is None else _extract_recording(clip, extractor, tables, reasons)
    if clip.image is not None and extractor.face_encoder is not None:
        encoder = _load_model(load_image_encoder, extractor.face_encoder, extractor.version)
        try:
            tables[IMAGE] = embed_image(clip.image, encoder, extractor.version)
        except InputError as error:
            reasons.append(str(error))
    words, matches = _extract_words(clip, sound, duration, extractor, reasons)
    transcript = {}
    if words is not None and extractor.text_encoder is not None:
        tables["text"] = _build_word_table(words, extractor.text_encoder)
        transcript = {"transcript": "given" if clip.text else "recognised", "transcript_matches": matches}
    tidy = {
        name: table.with_columns(pl.col("^(start|end)$").round(4)).select(pl.lit(clip.id).alias("id"), pl.all())
        for name, table in tables.items()
    }
    return ExtractedClip(_build_entry(tables, reasons, duration) | transcript, tidy)


def _extract_recording(
    clip: Clip, extractor: Extractor, tables: dict[str, pl.DataFrame], reasons: list[str]
) -> tuple[float, Sound | None]:
    """Return the duration and the audio. Adds features to `tables`, and faults to `reasons`."""
    assert clip.file is not None
    media = Media(clip.file, extractor.version)
    sound = media.read_audio()
    if sound is None:
        reasons.append("it is silent" if "audio" in media.kinds else "it has no sound")
    else:
        tables["audio"] = compute_acoustic_features(sound)
    if clip.openface or (clip.may_have_video and (extractor.openface or extractor.face_encoder)):
        try:
            tables["vision"] = _extract_vision(clip, media, extractor)
        except InputError as error:
            reasons.append(str(error))
    if not media.duration:
        raise InputError("it is truncated or damaged: nothing in it can be decoded")
    reasons[:0] = media.describe_damage()
    return media.duration, sound


def _extract_vision(clip: Clip, media: Media, extractor: Extractor) -> pl.DataFrame:
    table: pl.DataFrame | None
    if extractor.openface:
        pictures = [(picture.start, picture.end) for picture in media.iterate_video_frames()]
        if clip.openface is None:
            raise InputError("it has no OpenFace file")
        frame_times = pictures if extractor.version > 1 else None
        table = read_openface(clip.openface, extractor.min_confidence, frame_times, extractor.version)
    elif "video" in media.kinds:
        encoder = _load_model(load_image_encoder, extractor.face_encoder, extractor.version)
        table = faces.embed_faces(media.iterate_video_frames(), encoder, extractor.frame_rate)
    else:
        raise InputError("it has no pictures")
    if table is None or table.is_empty():
        raise InputError("no face was found")
    return table


def _build_word_table(words: speech.TimedWords, encoder: Pretrained) -> pl.DataFrame:
    _load_model(load_encoder, encoder)
    vectors = encode_texts([words.words], encoder)[0].astype(np.float32)
    columns = {"word": words.words, "start": words.start, "end": words.end, "confidence": words.confidence}
    return pl.DataFrame(columns).hstack(pl.DataFrame(vectors, build_column_names("t", vectors.shape[1]), orient="row"))


def _extract_words(
    clip: Clip, sound: Sound | None, duration: float, extractor: Extractor, reasons: list[str]
) -> tuple[speech.TimedWords | None, bool | None]:
    """Return the timed words, and whether a given transcript matches the audio. Adds faults to `reasons`."""
    transcript = [word for word in (clip.text or "").split() if normalize_word(word)] or None
    limits.check_size("the transcript", "the number of words", len(transcript or ()), MAX_WORDS)
    if clip.file is None or extractor.speech_model is None:
        # A caption has no timestamps, so its words are spaced evenly over one second.
        return speech.space_words_evenly(transcript, duration or 1.0) if transcript else None, None
    words = None
    if sound is not None:
        _load_model(speech.load_ctc_model, extractor.speech_model)
        words = speech.align_words(sound.samples, transcript, extractor.speech_model)
    if transcript is None:
        if words is None and sound is not None:
            reasons.append("no speech was recognised")
        return words, None
    matches = None if sound is None else words is not None and words.mismatch <= speech.MAX_MISMATCH
    if matches is False:
        reasons.append("the transcript does not match the sound")
    if words is None:
        reasons.append("its words could not be aligned, and are spread evenly with confidence 0")
    return words or speech.space_words_evenly(transcript, duration), matches


def _build_entry(tables: dict[str, pl.DataFrame], reasons: list[str], duration: float) -> dict[str, Any]:
    covered = {name: float((table["end"] - table["start"]).sum()) for name, table in tables.items() if name != IMAGE}
    return {
        "status": "failed" if not tables else "partial" if reasons else "success",
        "reason": "; ".join(reasons) or None,
        "seconds": round(duration, 3),
        "coverage": {name: round(min(covered.get(name, 0) / (duration or 1), 1), 3) for name in MODALITIES}
        | ({IMAGE: 1.0} if IMAGE in tables else {}),
    }
