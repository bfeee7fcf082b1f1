import json
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from acsfm_ros import Config, InputError, Reconstructor, commands
from acsfm_ros.cli import main
from acsfm_ros.geometry.poses import BODY_FROM_OPTICAL, Trajectory, fit_similarity, invert, scale_of, transform
from acsfm_ros.io.formats.calibration import write_calibration
from acsfm_ros.io.map_file import MapFile
from acsfm_ros.io.sources.arrays import ArraySource
from acsfm_ros.io.tum import read_tum, write_tum
from acsfm_ros.records import Frame
from acsfm_ros.synthetic import CAMERA, render_walk
from acsfm_ros.workers import read_ahead
from support.containers import BagWriter, write_video

ROOT = Path(__file__).parents[1]
SMALL = CAMERA.resized(320, 240)
SPARSE = Config(dense=False)
WALK = render_walk(150, camera=SMALL)


@pytest.fixture(scope="module")
def images():
    return [WALK.image(index) for index in range(len(WALK))]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, images):
    folder = tmp_path_factory.mktemp("inputs")
    write_video(folder / "walk.mp4", images, WALK.times)
    write_video(folder / "first.mp4", images[:90], WALK.times)
    write_video(folder / "second.mp4", images[60:], WALK.times[60:])
    write_video(folder / "still.mp4", images[:1] * 70, WALK.times)
    write_calibration(folder / "camera.yaml", CAMERA)
    write_tum(folder / "poses.tum", WALK.trajectory)
    return folder


@pytest.fixture
def acsfm(inputs, tmp_path, monkeypatch):
    """Runs a command line in a folder that holds the inputs."""
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda line: main(shlex.split(line))


def report(folder):
    return json.loads(Path(folder, "report.json").read_text())


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def error_and_scale(folder):
    found = read_tum(Path(folder, "trajectory.tum"))
    true = np.array([WALK.trajectory.at(time)[:3, 3] for time in found.times])
    true_from_found = fit_similarity(centres := found.world_from_cam[:, :3, 3], true)
    return np.linalg.norm(transform(true_from_found, centres) - true, axis=1).mean(), scale_of(true_from_found)


def test_video_gives_every_file_and_repeats_exactly(acsfm, capsys):
    assert acsfm("reconstruct walk.mp4 --camera camera.yaml -o a") == 0
    assert "150 frames posed" in capsys.readouterr().out
    assert acsfm("reconstruct walk.mp4 --camera camera.yaml -o b") == 0
    for name in ("trajectory.tum", "trajectory_online.tum", "sparse.ply", "dense.ply", "mesh.ply", "preview.png"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes(), name
    facts = report("a")
    assert facts["posed"] >= 145 and facts["dense_points"] > 10_000 and error_and_scale("a")[0] < 0.01
    assert min(facts["startup_s"], facts["processing_s"], facts["export_s"], *facts["stage_s"].values()) >= 0
    assert facts["metric"] is False and not Path("a/map.yaml").exists()

    before = Path("a/map.acsfm").read_bytes()
    assert acsfm("export a/map.acsfm -o c") == 0
    assert Path("a/map.acsfm").read_bytes() == before
    assert Path("a/trajectory_online.tum").read_text() == Path("c/trajectory_online.tum").read_text()
    assert np.loadtxt("c/trajectory.tum") == pytest.approx(np.loadtxt("a/trajectory.tum"), abs=1e-6)
    assert report("c")["dense_points"] > 0.7 * facts["dense_points"]


def test_add_frame_equals_run_even_with_a_reused_buffer_and_a_late_frame(images, tmp_path):
    with Reconstructor(SMALL, SPARSE) as reconstructor:
        whole = reconstructor.run([Frame.from_image(image, time) for image, time in zip(images[:60], WALK.times)])
    with Reconstructor(SMALL, SPARSE) as reconstructor:
        buffer, poses = np.empty_like(images[0]), []
        for image, stamp in zip(images[:60], WALK.times):
            buffer[:] = image
            poses.append(reconstructor.add_frame(buffer, stamp))
        assert reconstructor.add_frame(buffer, WALK.times[58]) is None
        for image, stamp, cause in [(buffer / 255, 9, "uint8"), (buffer, np.nan, "time"), (buffer[:99], 9, "320x99")]:
            with pytest.raises(InputError, match=cause):
                reconstructor.add_frame(image, stamp)
        single = reconstructor.finish()
    assert poses[0] is None and (poses[-1] == whole.online.world_from_cam[-1]).all()
    assert (single.trajectory.world_from_cam == whole.trajectory.world_from_cam).all()
    assert single.save(tmp_path)["dropped"] == {"late": 1}


@pytest.mark.parametrize("world", [np.eye(4), invert(BODY_FROM_OPTICAL)], ids=["z up", "y down"])
def test_given_poses_keep_their_frame_and_give_a_level_grid(acsfm, world):
    write_tum("poses.tum", Trajectory(WALK.times, world @ WALK.world_from_cam))
    assert acsfm("reconstruct first.mp4 --camera camera.yaml --poses poses.tum -o out") == 0
    assert acsfm("export out/map.acsfm --no-dense -o again") == 0
    for folder in ("out", "again"):
        assert np.loadtxt(f"{folder}/trajectory.tum") == pytest.approx(np.loadtxt("poses.tum")[:90], abs=1e-4)
    assert (report("out")["grid_from_world"] @ world)[2, 2] > 0.999
    assert set(np.unique(cv2.imread("out/map.pgm"))) == {0, 205, 254}


def test_bag_brings_its_calibration_and_scale(acsfm, images):
    with BagWriter(Path("run"), "mcap") as bag:
        bag.transform("/tf_static", 0, "base_link", "camera_optical", BODY_FROM_OPTICAL)
        bag.camera_info("/camera/camera_info", 0, SMALL)
        for image, stamp, pose in zip(images, WALK.times, WALK.world_from_cam):
            bag.odometry("/odom", stamp, pose @ invert(BODY_FROM_OPTICAL))
            bag.image("/camera/image_raw", stamp, image)
    assert acsfm("reconstruct run --no-dense -o out") == 0
    assert report("out")["metric"] and error_and_scale("out")[1] == pytest.approx(1, abs=0.02)


def test_folders_of_frames_and_of_photos(acsfm, images):
    for name, chosen in [("frames", images[:60]), ("photos", [images[i] for i in (60, 0, 120, 40, 100, 20, 80, 140)])]:
        Path(name).mkdir()
        for number, image in enumerate(chosen):
            cv2.imwrite(f"{name}/{number}.jpg", image)
        assert acsfm(f"reconstruct {name} --camera camera.yaml --no-dense -o {name}_out") == 0
        assert (report(f"{name}_out")["photos"], report(f"{name}_out")["posed"]) == (name == "photos", len(chosen))
    assert acsfm("export photos_out/map.acsfm --no-dense -o again") == 0
    assert np.loadtxt("again/trajectory.tum") == pytest.approx(np.loadtxt("photos_out/trajectory.tum"), abs=1e-6)
    assert acsfm("reconstruct photos --no-dense -o photos_out --overwrite") == 0


def test_localise_in_a_map_and_continue_it(acsfm, capsys):
    common = "--camera camera.yaml --no-dense --map room.acsfm"
    assert acsfm(f"reconstruct first.mp4 {common} -o first") == 0
    before = Path("room.acsfm").read_bytes()
    assert acsfm(f"reconstruct second.mp4 {common} --localize -o located") == 0
    assert Path("room.acsfm").read_bytes() == before
    mapped, located = read_tum("first/trajectory.tum"), read_tum("located/trajectory.tum")
    assert located.times[0] == pytest.approx(WALK.times[60], abs=0.2)
    gap = np.linalg.norm(located.at(WALK.times[80])[:3, 3] - mapped.at(WALK.times[80])[:3, 3])
    assert gap * error_and_scale("first")[1] < 0.02
    assert acsfm(f"reconstruct second.mp4 {common} -o continued") == 0
    assert report("continued")["maps"] == 1 and report("continued")["keyframes"] > report("first")["keyframes"]

    # The second clip's clock starts before the first one's ends. Both paths are written, in one frame.
    assert acsfm("export room.acsfm --no-dense -o again") == 0
    assert "earlier_trajectories/" in capsys.readouterr().out and not Path("first/earlier_trajectories").exists()
    for folder in ("continued", "again"):
        earlier, last = read_tum(f"{folder}/earlier_trajectories/1.tum"), read_tum(f"{folder}/trajectory.tum")
        assert earlier.times.tolist() == mapped.times.tolist() and len(last) == 90
        gap = np.linalg.norm(earlier.at(WALK.times[80])[:3, 3] - last.at(WALK.times[80])[:3, 3])
        assert gap * error_and_scale(folder)[1] < 0.02


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gone.mp4", "gone.mp4: No such file"),
        ("camera.yaml", "not a video"),
        ("walk.mp4 --camera gone.yaml", "gone.yaml: No such file"),
        ("walk.mp4 --camera walk.mp4", "calibration walk.mp4"),
        ("walk.mp4 --camera wide.yaml", "640x360.*320x240"),
        ("walk.mp4 --mask wide.png", "640x360.*320x240"),
        ("walk.mp4 --config camera.yaml", "unknown setting.*nearest"),
        ("walk.mp4 --camera-height -1", "positive"),
        ("walk.mp4 --camera-height 1,5", "invalid float"),
        ("walk.mp4 --topic /image", "not a bag"),
        ("walk.mp4 --odometry gone.tum", "gone.tum: No such file"),
        ("walk.mp4 --poses later.tum", "miss those of the frames"),
        ("walk.mp4 --localize", "needs --map"),
        ("walk.mp4 --localize --map gone.acsfm", "gone.acsfm: No such file"),
        ("walk.mp4 --map camera.yaml", "not a map file"),
        ("walk.mp4 --anchors camera.yaml", "camera.yaml"),
        ("walk.mp4 -o walk.mp4", "not a folder"),
        ("walk.mp4 --view", "--view needs"),
    ],
)
def test_unusable_input_is_one_line_and_status_2_and_touches_nothing(acsfm, capsys, monkeypatch, line, cause):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    write_calibration("wide.yaml", CAMERA.resized(640, 360))
    cv2.imwrite("wide.png", np.full((360, 640), 255, np.uint8))
    write_tum("later.tum", Trajectory(WALK.times + 1e9, WALK.world_from_cam))
    before = contents(".")
    assert acsfm(f"reconstruct -o out {line}") == 2
    assert re.fullmatch(f"acsfm: .*{cause}.*\n", capsys.readouterr().err)
    assert contents(".") == before


def test_earlier_run_is_replaced_only_on_request_and_by_a_success(acsfm, capsys):
    line = "reconstruct {}.mp4 --camera camera.yaml --no-dense -o out"
    assert acsfm(line.format("still")) == 1
    assert "move sideways" in capsys.readouterr().err
    assert acsfm(line.format("first")) == 0
    before = contents("out")
    assert acsfm(line.format("walk")) == 2
    assert acsfm(line.format("still") + " --overwrite") == 1
    assert contents("out") == before
    assert acsfm(line.format("walk") + " --overwrite") == 0
    assert report("out")["frames"] == 150 and len(MapFile("out/map.acsfm", False).online()) > 100
    assert [file.name for file in Path("out").glob("*.acsfm*")] == ["map.acsfm"]


@pytest.mark.parametrize(
    "line",
    [
        "walk.mp4 --poses out/trajectory.tum",
        "walk.mp4 --odometry link.tum",
        "walk.mp4 --mask out/preview.png",
        "walk.mp4 --map out/other_maps/1/sparse.ply",
        "out/colmap/images",
    ],
)
def test_an_input_is_never_replaced(acsfm, capsys, line):
    assert acsfm(f"export {ROOT}/test/fixtures/room_v1.acsfm --no-dense -o out") == 0
    Path("link.tum").symlink_to("out/trajectory.tum")
    before = contents(".")
    assert acsfm(f"reconstruct {line} -o out --overwrite") == 2
    assert "would replace the input" in capsys.readouterr().err and contents(".") == before


def test_the_working_folder_as_output_keeps_its_calibration(acsfm, capsys):
    before = contents(".")
    assert acsfm("reconstruct first.mp4 --no-dense -o . --overwrite") == 2
    assert "camera.yaml is in the way" in capsys.readouterr().err and contents(".") == before
    for _ in range(2):
        assert acsfm("reconstruct first.mp4 --camera camera.yaml --no-dense -o . --overwrite") == 0
    assert before.items() <= contents(".").items()


def test_map_on_disk_is_never_five_seconds_behind(images, tmp_path):
    there_and_back = (images + images[::-1]) * 2
    with Reconstructor(SMALL, SPARSE, map_path=tmp_path / "map.acsfm") as reconstructor:
        for index, image in enumerate(there_and_back):
            reconstructor.add_frame(image, index / 30)
            if index >= 150 and index % 10 == 0:
                assert MapFile(tmp_path / "map.acsfm", False).online().times[-1] > index / 30 - 5
    assert MapFile(tmp_path / "map.acsfm", False).online().times[-1] == index / 30


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signals_keep_the_work(acsfm, images, number):
    write_video(Path("long.mp4"), (images + images[::-1]) * 4, np.arange(1200) / 30)
    line = "-m acsfm_ros reconstruct {0}/long.mp4 --camera {0}/camera.yaml --no-dense -o {0}/out".format(Path.cwd())
    with subprocess.Popen([sys.executable, *line.split()], cwd=ROOT, stderr=subprocess.PIPE, text=True) as child:
        while child.poll() is None and not has_checkpoint(Path("out/map.acsfm")):
            time.sleep(0.02)
        child.send_signal(number)
        assert "Traceback" not in child.communicate()[1]
    assert child.returncode == (-number if number == signal.SIGKILL else 0)
    if number == signal.SIGKILL:
        assert acsfm("export out/map.acsfm --no-dense -o out") == 0
    assert 10 < report("out")["posed"] < 1200


def has_checkpoint(path):
    try:
        return len(MapFile(path, False).online()) > 10
    except InputError:
        return False


def test_full_disk_is_one_line_and_the_map_opens(acsfm, capsys):
    assert acsfm("reconstruct walk.mp4 --camera camera.yaml --no-dense -o whole") == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("whole/map.acsfm").stat().st_size - 50_000, limits[1]))
    try:
        assert acsfm("reconstruct walk.mp4 --camera camera.yaml --no-dense -o out") == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.fullmatch(r"acsfm: out/map.acsfm: cannot be written.*\n", capsys.readouterr().err)
    assert acsfm("export out/map.acsfm --no-dense -o saved") == 0
    assert report("saved")["posed"] > 50


def test_live_input_sheds_the_oldest_and_counts_it():
    shed = []
    frames = read_ahead(range(100), 2, shed=lambda: shed.append(1))
    first = next(frames)
    while len(shed) < 97:
        time.sleep(0.01)
    assert [first, *frames][-2:] == [98, 99] and len(shed) <= 98


def test_live_source_is_mapped_as_it_comes(images):
    def camera():
        for image, stamp in zip(images[:90], WALK.times):
            time.sleep(0.02)
            yield Frame.from_image(image, stamp)

    source = ArraySource(SMALL, camera())
    source.live = True
    with Reconstructor(config=SPARSE) as reconstructor:
        facts = reconstructor.run(source).report
    assert facts["frames"] + facts["dropped"].get("shed", 0) == 90 and facts["posed"] > 0.9 * facts["frames"]


def test_view_records_camera_and_map(images, tmp_path):
    pytest.importorskip("rerun")
    from acsfm_ros.io.view import View

    view = View(tmp_path / "run.rrd")
    with Reconstructor(SMALL, view=view) as reconstructor:
        reconstructor.run([Frame.from_image(image, time) for image, time in zip(images[:60], WALK.times)])
    view.close()
    for entity in (b"map/camera/image", b"map/points", b"map/path", b"map/mesh"):
        assert entity in (tmp_path / "run.rrd").read_bytes()


def test_far_coordinates_keep_their_millimetres(tmp_path):
    from plyfile import PlyData

    from acsfm_ros.io.formats.ply import write_ply

    points = np.array([[500_000.001, 5_400_000.002, 3.0]])
    write_ply(tmp_path / "far.ply", points, np.zeros((1, 3), np.uint8))
    assert PlyData.read(tmp_path / "far.ply")["vertex"]["y"] == points[:, 1]


def test_demo_prints_its_error_and_keeps_the_last_demo(acsfm, capsys, monkeypatch):
    monkeypatch.setattr(commands, "DEMO_FRAMES", 60)
    Path("acsfm_demo").mkdir()
    assert acsfm("demo") == 0
    trajectory_mm, surface_mm = map(float, re.findall(r"against the truth: ([\d.]+) mm", capsys.readouterr().out))
    assert trajectory_mm < 5 and surface_mm < 30
    assert Path("acsfm_demo_2/preview.png").exists()
