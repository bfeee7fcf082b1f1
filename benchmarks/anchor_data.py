"""Make the built-in anchor database and forest again: `python -m benchmarks.anchor_data`."""

from acsfm_ros.dense.anchors import AnchorDatabase
from acsfm_ros.dense.anchors.database import RgbdFrame
from acsfm_ros.dense.anchors.training import train
from acsfm_ros.io.formats.anchor_files import BUILT_IN, write
from acsfm_ros.io.sources.rgbd import read_rgbd
from acsfm_ros.synthetic.stills import STILL_CAMERA, render_stills
from support.paths import DATA

FIRST_SEED = 1000  # the demo and the tests use rooms of lower seeds
STILLS = 180


def real_rooms():
    """The frames of rgbd_rooms that the forest learns from, and those kept to judge it. A gap parts their rooms."""
    frames = read_rgbd(DATA / "rgbd_rooms")
    return frames[:620], frames[640:]


def main():
    rendered = [RgbdFrame.of(STILL_CAMERA, *still) for still in render_stills(STILLS, FIRST_SEED)]
    write(BUILT_IN / "rooms.npz", AnchorDatabase.build(rendered))
    forest, precision, recall = train([real_rooms()[0], rendered])
    write(BUILT_IN / "forest.npz", forest)
    print(f"cut-off {forest.cutoff:.2f}: precision {precision:.3f}, recall {recall:.3f}")


if __name__ == "__main__":
    main()
