"""The settings and model revisions that determine a clip's features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from lacunary.fusion.extraction.clips import Clip
from lacunary.fusion.pretrained import PRETRAINED_KEYS, TEXT_ENCODER, Pretrained, pin_revision
from lacunary.settings import Settings
from lacunary.storage.records import decode_record, encode_record

VERSION = 3
"""Increment it whenever the same settings give different features, and keep the old behaviour for the old version."""
IMAGE_ENCODER = "facebook/dinov2-small"
_EXTRACTOR_KEYS = (
    "text_encoder",
    "speech_model",
    "face_encoder",
    "frame_rate",
    "min_confidence",
    "version",
    "openface",
)
"""The stored key of each field of `Extractor`, in order. They are hashed into each clip's `settings_sha256`."""


class ExtractSettings(Settings):
    text_encoder: str = TEXT_ENCODER
    """A Hugging Face name or a directory, as are the next two."""
    speech_model: str = "facebook/wav2vec2-base-960h"
    """A character-level CTC model, for forced alignment and speech recognition."""
    face_encoder: str = IMAGE_ENCODER
    """An image encoder, for the faces in videos and for whole images."""
    frame_rate: float = Field(5, gt=0, le=60)
    """The number of face embeddings per second."""
    min_confidence: float = Field(0.8, ge=0, le=1)
    """OpenFace frames with a lower confidence are treated as missing."""


@dataclass(frozen=True)
class Extractor:
    """A model that none of the files needed is None."""

    text_encoder: Pretrained | None
    speech_model: Pretrained | None
    face_encoder: Pretrained | None
    frame_rate: float
    min_confidence: float
    version: int = VERSION
    openface: bool = False
    """Whether vision comes from OpenFace files."""

    @classmethod
    def from_settings(cls, settings: ExtractSettings, clips: Sequence[Clip]) -> Extractor:
        openface = any(clip.openface for clip in clips)
        needs_audio = any(clip.file for clip in clips)
        needs_text = needs_audio or any(clip.text for clip in clips)
        needs_images = any(clip.image or (clip.may_have_video and not openface) for clip in clips)
        return cls(
            pin_revision(settings.text_encoder) if needs_text else None,
            pin_revision(settings.speech_model) if needs_audio else None,
            pin_revision(settings.face_encoder) if needs_images else None,
            settings.frame_rate,
            settings.min_confidence,
            openface=openface,
        )

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Extractor:
        values = {
            key: decode_record(Pretrained, PRETRAINED_KEYS, value) if isinstance(value, dict) else value
            for key, value in record.items()
        }
        return decode_record(cls, _EXTRACTOR_KEYS, _add_openface_flag(values))

    def to_record(self) -> dict[str, Any]:
        return {
            key: encode_record(value, PRETRAINED_KEYS) if isinstance(value, Pretrained) else value
            for key, value in encode_record(self, _EXTRACTOR_KEYS).items()
        }


def describe_differences(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> list[str]:
    """Return a phrase per differing setting. Renamed models with equal weights, and unused models, do not differ."""
    expected = _add_openface_flag(expected)
    actual = _add_openface_flag(actual)

    def format_value(value: Any) -> str:
        if isinstance(value, dict):
            return f"{value.get('name')}@{str(value.get('revision'))[:12]}"
        return str(value)

    def get_identity(value: Any) -> Any:
        return value.get("revision") if isinstance(value, dict) else value

    return [
        f"{key} is {format_value(actual.get(key))} and the model's is {format_value(value)}"
        for key, value in expected.items()
        if get_identity(actual.get(key)) != get_identity(value) and None not in (value, actual.get(key))
    ]


def _add_openface_flag(record: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 marked OpenFace by having no face encoder."""
    return {"openface": record.get("face_encoder") is None, **record}
