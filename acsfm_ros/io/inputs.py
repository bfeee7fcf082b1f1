"""Which reader an input needs."""

from pathlib import Path

from ..errors import InputError
from ..geometry.camera import Camera
from .source import Source
from .text import PathLike, naming


def open_source(path: PathLike, camera: Camera | None = None, topic: str | None = None) -> Source:
    """The frames of a video, a folder of images, a bag or a camera device. Each reader is imported when needed."""
    path = Path(path)
    with naming(path):
        if not path.stat().st_size and path.is_file():
            raise InputError("the file is empty")
        if path.is_dir():
            from .folder import FolderSource

            return FolderSource(path, camera)
        from .video import DeviceSource, VideoSource

        return (DeviceSource if path.is_char_device() else VideoSource)(path, camera)
