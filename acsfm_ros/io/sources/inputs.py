"""Which reader an input needs. Each is imported only then, to keep start-up short."""

from pathlib import Path

from ...errors import InputError
from ...geometry.camera import Camera
from ...text import PathLike, naming, natural_order
from .source import Source

BAG_SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3")


def open_source(
    path: PathLike, camera: Camera | None = None, topic: str | None = None, odometry_topic: str | None = None
) -> Source:
    """The frames of a video, a folder of images, a bag or a camera device. `camera` overrides a bag's own."""
    path = Path(path)
    with naming(path):
        if not path.stat().st_size and path.is_file():
            raise InputError("the file is empty")
        if path.is_fifo():
            raise InputError("a pipe cannot be read twice, as inputs are: save it to a file first")
        if parts := _bag_parts(path):
            from .bag import BagSource

            return BagSource(path, parts, camera, topic, odometry_topic)
        if topic or odometry_topic:
            raise InputError(f"not a bag, so it has no topic {topic or odometry_topic}")
        if path.is_dir():
            from .folder import FolderSource

            return FolderSource(path, camera)
        from .video import DeviceSource, VideoSource

        return (DeviceSource if path.is_char_device() else VideoSource)(path, camera)


def _bag_parts(path: Path) -> list[Path]:
    """A ROS 2 bag's folder; or the files of a split ROS 1 bag, or of a recording that died before its metadata."""
    if not path.is_dir():
        return [path.parent] if path.name == "metadata.yaml" else [path] if path.name.endswith(BAG_SUFFIXES) else []
    files = sorted((file for file in path.iterdir() if not file.name.startswith(".")), key=natural_order)
    if (path / "metadata.yaml").is_file() and any(file.suffix in (".mcap", ".db3", ".zstd") for file in files):
        return [path]
    return [file for file in files if file.name.endswith(BAG_SUFFIXES) and file.is_file()]
