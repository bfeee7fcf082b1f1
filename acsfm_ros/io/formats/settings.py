"""Settings files and masks."""

import re
from pathlib import Path

import numpy as np
import yaml

from ...config import Config
from ...errors import InputError
from ...text import PathLike, naming, parse_yaml, read_text

MAX_SETTINGS_MB = 1
MAX_MASK_MB = 256


class _Loader(yaml.SafeLoader):
    """YAML 1.1 takes 5e-1 for text; people do not."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_config(path: PathLike) -> Config:
    """Lines of `name: value`. Paths in it count from the file's folder."""
    with naming(f"settings {path}"):
        values = parse_yaml(read_text(path, MAX_SETTINGS_MB), _Loader) or {}
        if not isinstance(values, dict):
            raise InputError("must hold lines of `name: value`")
        for name in ("anchor_database", "anchor_forest"):
            if values.get(name) and isinstance(values[name], str):
                values[name] = str(Path(path).parent / Path(values[name]).expanduser())
        return Config.from_mapping(values)


def read_mask(path: PathLike) -> np.ndarray:
    """(h, w) uint8: 0 where the image is black or transparent, which marks what to ignore, and 255 elsewhere."""
    from PIL import ImageOps

    from ..sources.images import read_header

    with naming(f"mask {path}"):
        if Path(path).stat().st_size > MAX_MASK_MB * 2**20:
            raise InputError(f"larger than the limit of {MAX_MASK_MB} MB")
        if (image := read_header(Path(path).read_bytes())) is None:
            raise InputError("not an image")
        image = ImageOps.exif_transpose(image) or image
        pixels = np.asarray(image if image.mode.startswith("I") else image.convert("RGBA"))
        level = pixels if pixels.ndim == 2 else pixels[..., :3].max(axis=2) * (pixels[..., 3] > 127)
        if not level.any():
            raise InputError("it hides the whole image: paint white what is to be used, and black what to ignore")
        return np.where(level > level.max() // 2, 255, 0).astype(np.uint8)
