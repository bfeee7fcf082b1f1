from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acsfm_ros import Camera
from acsfm_ros.config import Config
from acsfm_ros.errors import InputError
from acsfm_ros.geometry.poses import Trajectory, pose_from
from acsfm_ros.io.formats.calibration import camera_from_info, fit_camera, write_calibration
from acsfm_ros.io.formats.settings import read_config, read_mask
from acsfm_ros.io.tum import quaternion_of, read_tum, rotation_of, write_tum

LENS = Camera(2064, 1544, 1800, 1790, 1040, 760, "plumb_bob", (-0.2, 0.05, 1e-5, -2e-3, 0.01))
POINTS = np.random.default_rng(0).uniform([-1, -1, 3], [1, 1, 5], (20, 3))


def info(camera=LENS, k=None, binning=0, roi=(0, 0, 0, 0)):
    return SimpleNamespace(
        width=camera.width,
        height=camera.height,
        distortion_model=camera.model,
        d=camera.distortion,
        k=camera.matrix.ravel() if k is None else k,
        p=[1500, 0, 1000, 0, 0, 1500, 750, 0, 0, 0, 1, 0],
        binning_x=binning,
        binning_y=binning,
        roi=SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi))),
    )


@pytest.mark.parametrize(
    ("name", "size", "fx", "model", "k1"),
    [
        ("euroc_sensor.yaml", (752, 480), 457.587, "plumb_bob", -0.28368365),
        ("kalibr_camchain.yaml", (1280, 720), 863.728024, "plumb_bob", 0.0885275),
        ("opencv_left_intrinsics.yml", (640, 480), 535.915734, "plumb_bob", -0.2663726),
        ("opencv_no_size.yml", (640, 480), 628.158, "plumb_bob", 0.0995485),
        ("ros_calib5.ini", (640, 480), 369.344588, "plumb_bob", 0.189544),
        ("ros_calib8.ini", (640, 480), 369.344588, "rational_polynomial", 0.189544),
        ("ros_camera_info.yaml", (640, 480), 438.783367, "plumb_bob", -0.361976),
    ],
)
def test_real_calibration_files(data, name, size, fx, model, k1):
    camera = fit_camera(Camera.from_file(data / "calibrations" / name), size)
    assert (camera.size, camera.model) == (size, model)
    assert (camera.fx, camera.distortion[0]) == pytest.approx((fx, k1))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("1.0e-05", "1e-5"),
        lambda text: text.replace("  ", "\t"),
        lambda text: f"# café\n---\n{text}---\n",
    ],
)
def test_written_calibration_reads_back_however_it_is_saved(tmp_path, resave):
    write_calibration(tmp_path / "a.yaml", LENS)
    (tmp_path / "b.yaml").write_bytes(resave((tmp_path / "a.yaml").read_text()).encode())
    assert Camera.from_file(tmp_path / "b.yaml") == LENS


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_files_that_opencv_writes(tmp_path, suffix):
    storage = cv2.FileStorage(str(path := tmp_path / f"camera.{suffix}"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", LENS.width)
    storage.write("image_height", LENS.height)
    storage.write("camera_matrix", LENS.matrix)
    storage.write("distortion_coefficients", np.array([LENS.distortion]))
    storage.release()
    assert Camera.from_file(path) == LENS


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1790.0", "1.0", "fy = 1"),
        ("1040.0", "0.0", "cx = 0"),
        ("1800.0", "1800,5", "camera_matrix must hold 9"),
        ("1800.0", ".nan", "camera_matrix"),
        ("plumb_bob", "fov", "'fov'"),
        ("image_width: 2064", "image_width: 0", "image size"),
        ("camera_name: camera", "camera_name: [", "line"),
        ("camera_name: camera", "image_width: 1032", "image_width.* twice"),
        ("camera_matrix", "matrix", "neither"),
        ("camera_name: camera", "# " + "x" * 2**22, "limit"),
    ],
    ids=range(10),
)
def test_bad_calibration_names_file_and_cause(tmp_path, old, new, cause):
    write_calibration(path := tmp_path / "camera.yaml", LENS)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"camera.yaml.*{cause}"):
        Camera.from_file(path)


def test_zero_camera_info_is_uncalibrated_and_nonsense_is_refused():
    assert camera_from_info(info(k=np.zeros(9)), LENS.size) is None
    with pytest.raises(InputError, match="fy = 1"):
        camera_from_info(info(k=[1800, 0, 1040, 0, 1, 760, 0, 0, 1]), LENS.size)


def test_binning_and_roi_keep_points_on_their_pixels():
    full = LENS.project(POINTS)
    binned = camera_from_info(info(binning=4), (516, 386))
    assert binned.project(POINTS) == pytest.approx((full + 0.5) / 4 - 0.5)
    both = camera_from_info(info(binning=2, roi=(200, 100, 1280, 720)), (640, 360))
    assert both.project(POINTS) == pytest.approx((full - (200, 100) + 0.5) / 2 - 0.5)


def test_rectified_topic_uses_the_projection():
    rectified = camera_from_info(info(), LENS.size, "/left/image_rect_color")
    assert rectified == Camera.pinhole(*LENS.size, 1500, 1500, 1000, 750)
    assert camera_from_info(info(), LENS.size, "/direct/image_raw") == LENS


def test_another_shape_is_refused_with_both_sizes():
    assert fit_camera(Camera.guess(1920, 1080), (854, 480)).size == (854, 480)
    with pytest.raises(InputError, match=r"2064x1544.*1920x1080"):
        fit_camera(LENS, (1920, 1080))


@pytest.mark.parametrize("turns", [1, 3])
def test_sensor_calibration_turns_with_the_image(turns):
    (u, v), (x, y, z) = LENS.project(POINTS).T, POINTS.T
    points, pixels = ([y, -x, z], [v, LENS.width - 1 - u]) if turns == 1 else ([-y, x, z], [LENS.height - 1 - v, u])
    assert fit_camera(LENS, LENS.size[::-1], turns).project(np.transpose(points)) == pytest.approx(np.transpose(pixels))


def test_quaternions_agree_with_scipy():
    rotations = Rotation.from_quat([*np.random.default_rng(0).normal(size=(200, 4)), *np.eye(4)])
    assert rotation_of(rotations.as_quat()) == pytest.approx(rotations.as_matrix())
    assert np.abs((quaternion_of(rotations.as_matrix()) * rotations.as_quat()).sum(1)) == pytest.approx(1)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("# ", "").replace(" ", ","),
        lambda text: text.replace(" ", ";"),
        lambda text: "\n".join(text.replace(" ", "\t").splitlines()[::-1]),
    ],
)
def test_trajectory_reads_back_however_it_is_saved(tmp_path, resave):
    poses = pose_from(Rotation.from_rotvec(POINTS).as_matrix(), POINTS)
    write_tum(tmp_path / "a.tum", Trajectory(times := 1.7e9 + np.arange(20) / 30, poses))
    (tmp_path / "b.tum").write_bytes(resave((tmp_path / "a.tum").read_text()).encode())
    read = read_tum(tmp_path / "b.tum")
    assert read.times == pytest.approx(times, abs=1e-6, rel=0)
    assert read.world_from_cam == pytest.approx(poses, abs=1e-8)


@pytest.mark.parametrize(
    "line", ["1 0 0 0 0 0 0", "1,5 0 0 0 0 0 0 1", "1 nan 0 0 0 0 0 1", "1 0 0 0 0 0 0 0", "1,5 0 0 0 0 0 1"]
)
def test_bad_trajectory_names_the_line(tmp_path, line):
    (tmp_path / "a.tum").write_text(f"0 0 0 0 0 0 0 1\n{line}\n")
    with pytest.raises(InputError, match=r"a\.tum: line 2"):
        read_tum(tmp_path / "a.tum")


def test_trajectory_with_qw_first_is_refused(tmp_path):
    (tmp_path / "a.tum").write_text("# t x y z qw qx qy qz\n0 0 0 0 1 0 0 0\n1 0 0 0 1 0 0 0\n")
    with pytest.raises(InputError, match="qw first"):
        read_tum(tmp_path / "a.tum")


def test_settings_file(tmp_path):
    (path := tmp_path / "settings.yaml").write_text("work_megapixels: 3e-1\ndense: no\nanchor_database: rooms.npz\n")
    assert read_config(path) == Config(work_megapixels=0.3, dense=False, anchor_database=str(tmp_path / "rooms.npz"))
    for text, cause in [
        ("max_track: 5", "nearest.*max_tracks"),
        ("dense: 3", "bool"),
        ("dense: no\ndense: yes", "twice"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_config(path)


@pytest.mark.parametrize(
    ("used", "hidden"), [(255, 0), (1, 0), ((255,) * 4, (255, 255, 255, 0)), (np.uint16(65535), np.uint16(9))]
)
def test_mask_hides_black_and_transparent(tmp_path, used, hidden):
    image = np.array([[used, hidden]] * 2, getattr(used, "dtype", np.uint8))
    cv2.imwrite(str(tmp_path / "mask.png"), image)
    assert read_mask(tmp_path / "mask.png").tolist() == [[255, 0]] * 2
