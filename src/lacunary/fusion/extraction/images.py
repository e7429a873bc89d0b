"""Embeds images with a pretrained encoder."""

from dataclasses import dataclass
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image, ImageOps, TiffImagePlugin
from torch.nn import functional

from lacunary.errors import InputError
from lacunary.fusion.data.dataset import build_column_names
from lacunary.fusion.extraction.extractor import IMAGE_ENCODER, VERSION
from lacunary.fusion.pretrained import Pretrained

IMAGE_PIXELS = 224
"""The side in pixels that an image is scaled to."""
_WHITE_LEVELS = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_MIN_PEAK_FRACTION = 1 / 16


@dataclass(frozen=True)
class ImageEncoder:
    network: Any
    mean: torch.Tensor
    std: torch.Tensor
    """The per-channel standard deviation for input normalization, with `mean`."""
    class_token: bool
    side: int | None
    """The encoder's fixed input size, if it has one."""

    @torch.inference_mode()
    def __call__(self, images: list[torch.Tensor], side: int) -> pl.DataFrame:
        """A row for each image of height x width x 3 bytes, scaled to `side` pixels where the network allows."""
        size = (self.side or side,) * 2
        planes = (image.permute(2, 0, 1)[None] / 255 for image in images)
        batch = torch.cat([functional.interpolate(plane, size, mode="bilinear", antialias=True) for plane in planes])
        accepted = signature(self.network.forward).parameters
        options: dict[str, Any] = {name: True for name in accepted if name == "interpolate_pos_encoding"}
        if "noise" in accepted:
            # A masked autoencoder orders its patches by this noise.
            options["noise"] = torch.arange((size[0] // self.network.config.patch_size) ** 2).expand(len(batch), -1)
        states = self.network((batch - self.mean) / self.std, **options).last_hidden_state
        if states.dim() == 4:
            vectors = states.mean(dim=(2, 3))
        else:
            vectors = states[:, 0] if self.class_token else states.mean(dim=1)
        return pl.DataFrame(vectors.numpy(), build_column_names("v", vectors.shape[1]), orient="row")


@lru_cache(maxsize=1)
def load_image_encoder(encoder: Pretrained, version: int) -> ImageEncoder:
    """The extractor's `version` 1 used every transformer's first token, and left an autoencoder's masking on."""
    with encoder.report_unsupported("an image encoder", IMAGE_ENCODER):
        network = encoder.load_network()
        network = getattr(network, "vision_model", network)
        # The image processor classes require torchvision, and only their mean and standard deviation are needed.
        colours, _ = encoder.load("ImageProcessingMixin", method="get_image_processor_dict")
        mean, spread = (torch.tensor(colours[key]).view(1, -1, 1, 1) for key in ("image_mean", "image_std"))
        if version == 1:
            return ImageEncoder(network, mean, spread, class_token=True, side=None)
        if hasattr(network.config, "mask_ratio"):
            network.config.mask_ratio = 0.0
        class_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in network.named_parameters())
        windowed = not class_token and hasattr(network.config, "patch_size")
        loaded = ImageEncoder(network, mean, spread, class_token, network.config.image_size if windowed else None)
        loaded([torch.zeros(8, 8, 3)], IMAGE_PIXELS // 2)
    return loaded


def embed_image(path: Path, encoder: ImageEncoder, version: int = VERSION) -> pl.DataFrame:
    """Return one row. The image is rotated by its EXIF data, and composited on white."""
    try:
        with Image.open(path) as stored:
            stored.draft("RGB", (4 * IMAGE_PIXELS,) * 2)
            is_unsigned = getattr(stored, "tag_v2", {}).get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 1
            upright = ImageOps.exif_transpose(stored)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"its image {path.name} cannot be read ({error})") from None
    if version >= 3 and upright.mode.startswith(("I", "F")):
        pixels = np.asarray(upright)
        # Pillow reads unsigned 32-bit samples as signed.
        pixels = pixels.view(np.uint32) if upright.mode == "I" and is_unsigned else pixels
        upright = Image.fromarray(_scale_to_uint8(pixels))
    elif upright.mode.startswith("I"):
        # Pillow would clip 16-bit greys to white.
        upright = Image.fromarray((np.asarray(upright) // 257).astype(np.uint8))
    colours = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA")).convert("RGB")
    colours.thumbnail((4 * IMAGE_PIXELS,) * 2)
    return encoder([torch.from_numpy(np.array(colours))], IMAGE_PIXELS)


def _scale_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale by the lowest standard white level that contains `pixels`. NaN becomes 0.

    If there are negative values, or the result would be almost black, scale from the minimum to the maximum instead.
    """
    finite_values = pixels[np.isfinite(pixels)]
    low, high = (float(finite_values.min()), float(finite_values.max())) if finite_values.size else (0.0, 0.0)
    white_level = next((level for level in _WHITE_LEVELS if high <= level), None)
    if low >= 0 and white_level and high >= _MIN_PEAK_FRACTION * white_level:
        low, high = 0, white_level
    elif low == high:
        low = min(low, 0)
    fractions = (pixels.astype(np.float64) - low) / (high - low or 1)
    return (255 * np.nan_to_num(fractions.clip(0, 1))).round().astype(np.uint8)
