"""Embeds the face in each interval of a clip with a pretrained image encoder."""

from collections.abc import Iterable
from itertools import islice

import polars as pl
import torch

from lacunary.fusion.extraction.decode import VideoFrame
from lacunary.fusion.extraction.images import ImageEncoder
from lacunary.fusion.extraction.tracking import Box, track_face

CROP_PIXELS = 112
_MARGIN = 1.2
_BATCH = 16


def embed_faces(pictures: Iterable[VideoFrame], encoder: ImageEncoder, frame_rate: float) -> pl.DataFrame | None:
    """Return a row per interval that shows a face; None if there is none."""
    crops = ((frame.start, frame.end, _crop(frame, box)) for frame, box in track_face(pictures, frame_rate))
    frames = []
    while batch := list(islice(crops, _BATCH)):
        start, end, images = zip(*batch, strict=True)
        frames.append(pl.DataFrame({"start": start, "end": end}).hstack(encoder(list(images), CROP_PIXELS)))
    return pl.concat(frames) if frames else None


def _crop(picture: VideoFrame, box: Box) -> torch.Tensor:
    image = picture.to_array(round(CROP_PIXELS / box.size), "rgb24")
    return torch.tensor(image[box.scale(_MARGIN).to_slices(image)])
