import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from acsfm_ros import Camera
from acsfm_ros.errors import InputError
from acsfm_ros.geometry.poses import BODY_FROM_OPTICAL, pose_from
from acsfm_ros.io import open_source
from acsfm_ros.io.sources.folder import file_times
from acsfm_ros.io.sources.images import ImageDecoder
from support.containers import BagWriter, write_video

CAMERA = Camera(128, 96, 110, 112, 62, 50, "plumb_bob", (-0.1, 0.02))
COARSE = np.random.default_rng(0).integers(30, 225, (6, 8, 3), np.uint8)
IMAGES = [np.roll(cv2.resize(COARSE, CAMERA.size, interpolation=cv2.INTER_CUBIC), i, 1) for i in range(60)]
IMAGE, TIMES = IMAGES[0], np.arange(60) / 30


def grey(image):
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def assert_shows(frame, image, levels=4):
    assert frame.grey.flags.c_contiguous and frame.grey.flags.writeable
    assert np.abs(frame.grey - grey(image).astype(int)).mean() <= levels
    assert np.abs(frame.colour() - image.astype(int)).mean() <= 2 * levels


def pose(yaw, pitch, *shift):
    return pose_from(cv2.Rodrigues(np.array([0.0, pitch, yaw]))[0], shift)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_phone_video_is_upright(tmp_path, degrees):
    path = write_video(tmp_path / "clip.mov", IMAGES[:3], TIMES, clockwise_deg=degrees)
    frames = list(open_source(path, CAMERA.resized(256, 192)))
    assert_shows(frames[2], IMAGES[2])
    assert frames[2].camera == CAMERA


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("a.mp4", "libx265", "yuv420p10le"), ("a.mkv", "libx264", "yuvj420p"), ("a.mkv", "ffv1", "bgr0")],
)
def test_video_keeps_presentation_times_beside_a_longer_sound_track(tmp_path, name, codec, pixels):
    times = [0, 0.03, 0.05, 0.4, 0.45, 0.5]
    source = open_source(write_video(tmp_path / name, [IMAGE] * 6, times, codec, pixels, sound_s=3))
    frames = list(source)
    assert np.subtract([frame.time for frame in frames], frames[0].time) == pytest.approx(times, abs=1e-3)
    assert_shows(frames[-1], IMAGE)
    assert not source.notes


def test_tags_that_are_not_utf8(tmp_path):
    path = write_video(tmp_path / "a.mp4", IMAGES[:2], TIMES)
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(list(open_source(path))) == 2


def test_large_frames_are_reduced_and_keep_their_camera(tmp_path):
    source = open_source(write_video(tmp_path / "4k.mp4", [cv2.resize(IMAGE, (3840, 2160))], [0]))
    source.megapixels = 0.3
    (frame,) = source
    assert frame.camera.size == (3840, 2160)
    assert_shows(frame, cv2.resize(IMAGE, (960, 540)))


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv"])
def test_cut_video_gives_what_is_left_and_says_so(tmp_path, name):
    data = (path := write_video(tmp_path / name, IMAGES, TIMES)).read_bytes()
    path.write_bytes(data[: len(data) // 2])
    source = open_source(path)
    assert 15 < len(list(source)) < 40
    assert "cut short" in source.notes[-1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.mp4", None, "No such file"),
        ("empty.mp4", b"", "empty"),
        ("noise.mp4", bytes(range(256)) * 9, "not a video"),
        ("unfinished.mp4", b"\0\0\0\x10ftypisom\0\0\0\0" + bytes(99), "cut short"),
        ("notes.txt", b"some notes\n" * 999, "video"),
        ("one.png", cv2.imencode(".png", IMAGE)[1].tobytes(), "single image"),
        ("noise.bag", bytes(range(256)), "bag"),
        ("noise.mcap", bytes(range(256)), "bag"),
        ("noise.db3", bytes(range(256)), "bag"),
        ("", None, "no images"),
        ("/dev/null", None, "as a camera"),
    ],
    ids=range(11),
)
def test_unusable_input_is_one_line(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}") as error:
        list(open_source(tmp_path / name))
    assert "\n" not in str(error.value)


def test_folder_as_people_keep_it(tmp_path):
    (folder := tmp_path / "mes vidéos d'été").mkdir()
    exif = Image.Exif()
    exif[0x0112], exif[0x8769] = 6, {0xA405: 26}
    Image.fromarray(np.rot90(IMAGES[10])[..., ::-1]).save(folder / "frame2.JPG", exif=exif.tobytes(), quality=95)
    (folder / "frame10.png").write_bytes(cv2.imencode(".jpg", IMAGES[20])[1].tobytes())
    (folder / "Frame1.png").write_bytes(cv2.imencode(".png", IMAGE.astype(np.uint16) << 4)[1].tobytes())
    for name in ("._frame3.jpg", "notes.txt", "frame5.jpg"):
        (folder / name).write_text("not an image")
    frames = list(source := open_source(folder))
    assert [(frame.name, frame.time) for frame in frames] == [("Frame1.png", 0), ("frame2.JPG", 1), ("frame10.png", 3)]
    for frame, image in zip(frames, IMAGES[::10]):
        assert_shows(frame, image)
    assert frames[1].camera.fx == pytest.approx(26 / 43.267 * 160, rel=1e-4) and not frames[1].camera.calibrated
    assert source.dropped == {"damaged": 1}


@pytest.mark.parametrize(
    ("names", "times"),
    [
        ("1305031102.175304 1305031102.2", [1305031102.175304, 1305031102.2]),
        ("1403636579763555584 left_1403636579813555456", [1403636579.763555584, 1403636579.813555456]),
        ("0.10 0.5", [0.1, 0.5]),
        ("0000000005 0000000010", [0, 1]),
        ("IMG_20240101_120000 20240101120001", [0, 1]),
    ],
)
def test_timestamps_in_names(names, times):
    assert file_times(names.split()) == times


def test_oversized_image_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5\n40000 30000\n255\n")
    with pytest.raises(InputError, match=r"huge\.pgm.*120 megapixels"):
        list(open_source(tmp_path))


def message(array, encoding, padding=0, height=96):
    rows = np.ascontiguousarray(array).view(np.uint8).reshape(len(array), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    big = array.dtype.byteorder == ">"
    return SimpleNamespace(
        width=128, height=height, step=rows.shape[1], encoding=encoding, is_bigendian=big, data=rows.tobytes()
    )


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    "encoding", ["mono8", "8UC1", "mono16", "bgr8", "8UC3", "rgb8", "bgra8", "rgba8", "rgb16", "bgra16"]
)
def test_plain_encodings_decode_exactly(encoding, padding):
    mono = encoding.startswith("mono") or encoding == "8UC1"
    array = grey(IMAGE) if mono else IMAGE[..., ::-1] if encoding.startswith("rgb") else IMAGE
    array = np.dstack([array, grey(IMAGE)]) if "a" in encoding else array
    for variant in (
        [(array.astype(int) * 256 + 3).astype(kind) for kind in ("<u2", ">u2")] if "16" in encoding else [array]
    ):
        picture = ImageDecoder().message(message(variant, encoding, padding))
        assert_shows(picture, np.dstack([grey(IMAGE)] * 3) if mono else IMAGE, levels=0)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(pattern):
    mosaic = np.empty(IMAGE.shape[:2], np.uint8)
    for i, letter in enumerate(pattern):
        mosaic[i // 2 :: 2, i % 2 :: 2] = IMAGE[i // 2 :: 2, i % 2 :: 2, "bgr".index(letter)]
    assert_shows(ImageDecoder().message(message(mosaic, f"bayer_{pattern}8")), IMAGE, 1)
    assert_shows(ImageDecoder().message(message(mosaic.astype("<u2") << 8, f"bayer_{pattern}16")), IMAGE, 1)


@pytest.mark.parametrize("encoding", ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv21", "nv12"])
def test_yuv(encoding):
    y, chroma = np.split(cv2.cvtColor(IMAGE, cv2.COLOR_BGR2YUV_I420), [96])
    u, v = chroma.reshape(2, 48, 64)
    pairs = np.dstack([v, u] if encoding == "nv21" else [u, v]).reshape(48, 128)
    packed = [y, pairs.repeat(2, 0)][:: -1 if encoding in ("yuv422", "uyvy") else 1]
    array = np.vstack([y, pairs]) if encoding.startswith("nv") else np.dstack(packed)
    picture = ImageDecoder().message(message(array, encoding, padding=4))
    assert (picture.grey == y).all()
    assert np.abs(picture.colour() - IMAGE.astype(int)).mean() < 4


def test_damaged_messages_are_dropped_and_unknown_kinds_refused():
    short = message(IMAGE, "bgr8")
    short.data = short.data[:-1]
    assert ImageDecoder().message(short) is None
    assert ImageDecoder().message(SimpleNamespace(format="jpeg", data=b"\xff\xd8\xff")) is None
    with pytest.raises(InputError, match="32FC1"):
        ImageDecoder().message(message(IMAGE, "32FC1"))
    with pytest.raises(InputError, match="h264"):
        ImageDecoder().message(SimpleNamespace(format="h264", data=b""))


MOUNT = pose(0, 0.35, 0.2, 0, 0.5)


def write_robot_bag(
    path, kind, compression=None, frames=range(6), mount="/tf_static", odometry="/odom", image_frame="camera_optical"
):
    with BagWriter(path, kind, compression) as bag:
        for i in frames:
            time = 100 + TIMES[i]
            if mount:
                bag.transform(mount, time, "base_link", "camera_link", MOUNT)
                bag.transform(mount, time, "/camera_link", "camera_optical", BODY_FROM_OPTICAL)
            if odometry == "/tf":
                bag.transform("/tf", time, "odom", "base_link", pose(0.1 * i, 0, i, 0, 0))
            else:
                bag.odometry(odometry, time, pose(0.1 * i, 0, i, 0, 0))
            bag.camera_info("/cam/camera_info", time, CAMERA)
            bag.camera_info("/cam/depth/camera_info", time, Camera.guess(128, 96))
            bag.image("/cam/image_raw", time, IMAGES[i], image_frame)
            bag.image("/cam/image_raw/compressed", time, IMAGES[i], image_frame)
            bag.image("/cam/depth/image_raw", time, np.ones((96, 128), np.uint16))
    return path


def assert_robot_bag(source, levels=0):
    frames = list(source)
    assert [frame.time for frame in frames] == pytest.approx(100 + TIMES[:6])
    assert_shows(frames[5], IMAGES[5], levels)
    assert frames[5].camera == CAMERA
    assert source.odometry.at(frames[5].time) == pytest.approx(pose(0.5, 0, 5, 0, 0) @ MOUNT @ BODY_FROM_OPTICAL)


@pytest.mark.parametrize(
    ("kind", "compression"),
    [("ros1", None), ("ros1", "bz2"), ("ros1", "lz4"), ("mcap", "storage"), ("mcap", "file"), ("sqlite", "message")],
)
def test_bag_gives_frames_camera_and_odometry(tmp_path, kind, compression):
    path = write_robot_bag(tmp_path / "run.bag", kind, compression)
    assert_robot_bag(open_source(path))
    assert open_source(path).mount == pytest.approx(MOUNT @ BODY_FROM_OPTICAL)
    assert_robot_bag(open_source(path, topic="cam/image_raw/compressed"), levels=3)


@pytest.mark.parametrize("options", [{"mount": "/tf"}, {"odometry": "/tf"}, {"image_frame": "camera_link"}])
def test_other_ways_to_record_odometry_and_mount(tmp_path, options):
    assert_robot_bag(open_source(write_robot_bag(tmp_path / "run", "mcap", **options)))


def test_missing_mount_is_never_the_identity(tmp_path):
    source = open_source(path := write_robot_bag(tmp_path / "run", "sqlite", mount=None))
    assert source.odometry is None and "no transform" in source.notes[0]
    with pytest.raises(InputError, match=r"base_link.*camera_optical"):
        open_source(path, odometry_topic="/odom")


@pytest.mark.parametrize("kind", ["mcap", "sqlite"])
def test_split_bag_with_and_without_its_metadata(tmp_path, kind):
    first = write_robot_bag(tmp_path / "run_9", kind, frames=range(3))
    second = write_robot_bag(tmp_path / "run_10", kind, frames=range(3, 6))
    (part,) = second.glob("run*")
    shutil.copy(part, first)
    metadata = yaml.safe_load((first / "metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["relative_file_paths"].append(part.name)
    (first / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    assert_robot_bag(open_source(first))
    (first / "metadata.yaml").unlink()
    assert_robot_bag(open_source(first))


def test_cut_mcap_gives_what_is_left(tmp_path):
    (path,) = write_robot_bag(tmp_path / "run", "mcap", frames=range(60)).glob("*.mcap")
    path.write_bytes(path.read_bytes()[:2_500_000])
    for source in (open_source(path), open_source(path.parent)):
        assert 15 < len(list(source)) < 45
        assert "cut short" in source.notes[-1]


@pytest.mark.parametrize(
    ("stamps", "times", "late"),
    [([1.0, 1.03, 1.02, 1.07], [1.0, 1.03, 1.07], 1), ([8, 9, 1, 2], [8, 9, 10, 11], 0), ([0, 0, 0], [50, 51, 52], 0)],
)
def test_late_looping_and_missing_stamps(tmp_path, stamps, times, late):
    with BagWriter(tmp_path / "run", "sqlite") as bag:
        for i, stamp in enumerate(stamps):
            bag.image("/image", stamp, IMAGE, recorded=50 + i)
    source = open_source(tmp_path / "run")
    assert [frame.time for frame in source] == pytest.approx(times)
    assert source.dropped["late"] == late


@pytest.mark.parametrize("name", ["two_cameras_ros1.bag", "two_cameras_ros1.mcap"])
def test_real_bag_with_two_cameras(data, name):
    with pytest.raises(InputError, match="/dvs/image_raw, /dvs1/image_raw"):
        open_source(data / "bags" / name)
    assert [frame.grey.shape for frame in open_source(data / "bags" / name, topic="/dvs1/image_raw")] == [
        (260, 346)
    ] * 3


def test_real_bags_with_one_camera(data):
    assert [frame.time for frame in open_source(data / "bags" / "images.bag")] == [0, 1, 2]
    (frame,) = open_source(data / "bags" / "realsense_ros1.bag")
    assert frame.camera.fx == pytest.approx(613.2037)
