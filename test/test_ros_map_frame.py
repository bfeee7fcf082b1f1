"""`map` is one frame for as long as the map lives. Only the tests with a `probe` need ROS, and none a clock."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from video_scenes import CONFIG, SMALL, painted

from acsfm_ros.errors import InputError
from acsfm_ros.geometry.poses import Trajectory, invert, pose_from
from acsfm_ros.ingest import FrameIngest
from acsfm_ros.io.map_file import MapFile
from acsfm_ros.io.sources.transforms import stamp_of
from acsfm_ros.io.tum import read_tum
from acsfm_ros.media import PHOTOS, VIDEO
from acsfm_ros.pairs import PairScheduler
from acsfm_ros.ros.nodes.map_store import MapStore
from acsfm_ros.ros.nodes.saving import OTHER_FRAME
from acsfm_ros.ros.publish.correction import Correction, Fix, MapChanges
from acsfm_ros.ros.publish.pairing import HISTORY_S, Pairing
from acsfm_ros.ros.settings import Parameters
from acsfm_ros.ros.transport.stream import LOAD_BEATS, Load
from acsfm_ros.sfm.map.home import NOT_JOINED
from acsfm_ros.sfm.map.storage import DOUBT
from acsfm_ros.synthetic import render_walk, walk_through
from acsfm_ros.twoview import PoseEstimator

FIRST, DARK, AWAY, BACK = range(60), range(60, 63), range(95, 170), range(170, 240)
WARN = 1


@pytest.fixture(scope="module")
def walk():
    """Along one wall, round to another in the dark, along that, and back to the first."""
    eyes = [[-1, -1.6, 1.4], [-1, 0.6, 1.4], [-1.4, 0.1, 1.4], [0.4, 0.2, 1.4], [-0.8, 0, 1.4], [-1, -0.8, 1.4]]
    targets = [[2, -1.2, 1], [2, 0, 1], [-1.4, 2.4, 1], [0.4, 2.4, 1], [2, 0.5, 1], [2, -0.8, 1]]
    walk = render_walk(camera=SMALL, trajectory=walk_through(eyes, targets, 240))
    frames = [painted(frame, lambda image: image.fill(8)) if i in DARK else frame for i, frame in enumerate(walk)]
    return frames, walk.trajectory.world_from_cam


class Session:
    """The SfM node's map, fed as the other nodes would feed it."""

    def __init__(self, walk, folder, epoch="", **parameters):
        self.frames, self.truth = walk
        settings = Parameters(output_dir=str(folder), **parameters)
        self.mapping = MapStore(settings).first(epoch, VIDEO)
        self.followers = PairScheduler(CONFIG), PoseEstimator(CONFIG)
        self.ingest = FrameIngest(CONFIG, None, self.mapping.next_keyframe)
        self.share(*self.mapping.file.keyframes())

    def share(self, *keyframes):
        for stage in self.followers:
            for keyframe in keyframes:
                stage.add_keyframe(keyframe)
            if self.mapping.update:
                stage.add_update(self.mapping.update)

    def play(self, *stretches, odometry=True):
        """The poses, by the frame's index."""
        mapping, (scheduler, estimator), poses = self.mapping, self.followers, {}
        for index in (index for stretch in stretches for index in stretch):
            tracks, keyframe = self.ingest.add(self.frames[index])
            if odometry:
                mapping.sfm.add_odometry(tracks.time, self.truth[index])
            poses[index] = mapping.track(tracks)
            if keyframe:
                mapping.add_keyframe(keyframe, 0)
                self.share(keyframe)
                while request := scheduler.next_request():
                    scheduler.add_result(pair := estimator.estimate(request))
                    mapping.add_pair(pair)
                    self.share()
        return poses

    def close(self):
        self.mapping.flush()
        self.mapping.recorder.close()

    def shift_m(self, poses, first, later):
        """How far the later frame is from where the first one's map→odom puts it."""
        carried = poses[first].world_from_cam @ invert(self.truth[first]) @ self.truth[later]
        return np.linalg.norm((carried - poses[later].world_from_cam)[:3, 3])


def is_silent(poses):
    return all(pose.world_from_cam is None for pose in poses.values())


def test_a_submap_is_silent_through_a_save_and_restarts_until_it_merges(walk, tmp_path):
    session = Session(walk, tmp_path)
    first = session.play(FIRST)
    home = session.mapping.home
    away = session.play(DARK, AWAY)
    update = session.mapping.update
    assert home.metric and update.metric and update.active_map != home.map_id
    assert is_silent(away) and away[AWAY[-1]].reason == NOT_JOINED

    _, saved = session.mapping.finish()
    assert saved.map_id == home.map_id and len(saved.others[0].trajectory) > len(saved.trajectory)
    session.mapping.restart()
    assert session.mapping.home == home and session.mapping.home_model().trajectory.times[-1] < walk[0][DARK[0]].time
    session.close()

    # The submap is the larger by now, and the next run starts in it.
    session = Session(walk, tmp_path / "next", map_file=str(session.mapping.file.path))
    assert session.mapping.home == home and is_silent(session.play(AWAY[-25:]))
    poses = first | session.play(BACK)
    assert poses[BACK[-1]].map_id == home.map_id and session.shift_m(poses, FIRST[-1], BACK[-1]) < 0.1


def test_a_start_that_was_lost_before_it_had_a_scale_gives_way_and_says_so(walk, tmp_path):
    session = Session(walk, tmp_path)
    first = session.play(FIRST[:25], odometry=False)
    assert not is_silent(first) and session.mapping.moved_home_at < 0
    away = [pose for pose in session.play(DARK, AWAY).values() if pose.world_from_cam is not None]
    assert away and all(pose.metric for pose in away)
    assert session.mapping.home.map_id == away[0].map_id != first[24].map_id and session.mapping.moved_home_at > 0


def test_a_stored_map_keeps_its_origin_and_axes_when_a_metric_submap_joins_it(walk, tmp_path):
    session = Session(walk, tmp_path)
    session.play(FIRST, odometry=False)
    session.close()
    session = Session(walk, tmp_path / "next", map_file=str(session.mapping.file.path))
    stored = session.mapping.home_model()
    assert is_silent(session.play(AWAY)) and session.mapping.update.metric and not session.mapping.home.metric
    last = session.play(BACK)[BACK[-1]]
    assert last.map_id == stored.keyframes[0] and last.metric
    assert np.allclose(session.mapping.home_model().world_from_cam[0], stored.world_from_cam[0], atol=0.03)


def test_a_restarted_node_without_scale_goes_on_in_the_same_map(walk, tmp_path):
    session = Session(walk, tmp_path)
    session.play(FIRST[:25], DARK, AWAY, odometry=False)
    old = session.mapping
    session.close()
    assert old.sfm.update().active_map != old.home.map_id  # the submap is the larger
    resumed = Session(walk, tmp_path, old.epoch)
    assert resumed.mapping.home == old.home
    resumed.close()
    assert Session(walk, tmp_path, map_file=str(old.file.path)).mapping.home.map_id == old.update.active_map


def test_a_restart_while_localising_keeps_the_map(walk, tmp_path):
    session = Session(walk, tmp_path)
    session.play(FIRST[:25], DARK, AWAY, odometry=False)
    session.close()
    session = Session(walk, tmp_path, map_file=str(session.mapping.file.path), localize=True)
    session.mapping.restart()
    assert not is_silent(session.play(AWAY[:20], odometry=False))


def stored(walk, folder, turn_rad=0.0):
    """A metric map of the first wall. With `turn_rad`, a version whose second half is turned so far fits as well."""
    session = Session(walk, folder / "stored")
    session.play(FIRST)
    session.close()
    file = MapFile(session.mapping.file.path)
    state = file.state()
    middle = state["keyframes"]["id"][len(state["keyframes"]) // 2]
    file.stage(state | {"doubts": np.array([(0, middle, (0, turn_rad, 0))], DOUBT)}, file.online())
    file.commit()
    file.close()
    return file.path


def test_localising_is_refused_where_all_was_withheld(walk, tmp_path):
    session = Session(walk, tmp_path, map_file=str(path := stored(walk, tmp_path, 0.5)))
    assert not session.mapping.finish()[1].has_poses
    session.mapping.recorder.is_held = False
    session.close()
    with pytest.raises(InputError, match="no map that can be trusted"):
        Session(walk, tmp_path, map_file=str(path), localize=True)


@pytest.fixture(scope="module")
def filmed(ros, walk):
    """The same walk for the nodes, with the lights on."""
    frames, truth = walk
    path = Trajectory(np.array([frame.time for frame in frames]), truth)
    return ros.Clip(map(render_walk(camera=SMALL, trajectory=path).image, range(len(path))), SMALL, path)


def test_a_continued_map_counts_the_new_recording_and_is_unchanged_until_that_maps_something(
    ros, probe, walk, filmed, tmp_path
):
    before = (path := stored(walk, tmp_path)).read_bytes()
    probe.start("all_nodes", map_file=path, dense=False)
    probe.listen("pose", "path")
    player = ros.Player(probe, filmed, connect=False)
    player.connect(AWAY[40])
    player.wait_until_posed(player.send_image(np.zeros_like(filmed.images[0]), filmed.times[AWAY[41]]))
    refusal = probe.call("save")
    assert not refusal.success and "none of this recording's" in refusal.message and path.read_bytes() == before

    player.play(BACK[-40:])
    probe.wait(lambda: probe.heard["pose"] and stamp_of(probe.heard["pose"][-1]) == filmed.times[-1], "for the pose")
    assert "poses are good to" in probe.call("save").message
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["frames"] == len(probe.observed) and 35 <= report["posed"] <= 40
    assert len(read_tum(tmp_path / "out" / "trajectory_online.tum")) == len(probe.heard["pose"])
    assert len(read_tum(tmp_path / "out" / "earlier_trajectories" / "1.tum")) == len(FIRST)
    probe.wait(lambda: len(probe.heard["path"][-1].poses) == len(FIRST) + report["posed"], "for both recordings")


def test_a_save_that_withholds_the_map_says_so_and_keeps_its_topics(ros, probe, walk, filmed, tmp_path):
    parameters = {"map_file": stored(walk, tmp_path, 0.5), "anchors": False}
    node = probe.start("all_nodes", **parameters)
    probe.listen("pose", "dense_cloud", "map")
    player = ros.Player(probe, filmed, connect=False)
    player.connect(AWAY[0])
    player.play(AWAY)
    free = probe.wait(lambda: probe.heard["map"], "for the grid")[-1].data.count(0)
    clouds, answer = len(probe.heard["dense_cloud"]), probe.call("save").message
    assert OTHER_FRAME in answer and "could trust only 0 of" in answer
    assert probe.said("incremental_sfm", "could trust only 0 of")["level"] == WARN
    probe.wait(lambda: len(probe.heard["dense_cloud"]) > clouds, "for the cloud after the save")
    assert node.stop() == 0 and not probe.heard["pose"]
    assert probe.heard["dense_cloud"][-1].width and probe.heard["map"][-1].data.count(0) >= 0.9 * free > 0

    # Localising is then in the map that was saved, even if a new one has started before that is recognised.
    probe.start("all_nodes", **parameters, localize=True, dense=False)
    player.connect(20)
    player.play(range(20, AWAY[40]))
    last = filmed.times[AWAY[39]]
    probe.wait(lambda: probe.heard["pose"] and stamp_of(probe.heard["pose"][-1]) == last, "for the last pose")
    saved = read_tum(tmp_path / "out" / "trajectory.tum")
    gap = np.linalg.norm((ros.pose_in(probe.heard["pose"][-1]) - saved.at(last))[:3, 3])
    assert gap < 0.03 * np.linalg.norm(np.ptp(saved.world_from_cam[:, :3, 3], axis=0))
    assert stamp_of(probe.heard["pose"][0]) > filmed.times[FIRST[-1]]


def test_a_false_start_does_not_block_a_camera_without_scale_for_good(ros, probe, filmed):
    probe.start("all_nodes", dense=False)
    probe.listen("pose")
    player = ros.Player(probe, filmed)
    player.play(FIRST[:25])
    probe.wait(lambda: probe.heard["pose"], "for the first map")
    other_room = render_walk(480, seed=1, camera=SMALL)
    for index in range(25, 125):
        player.wait_until_posed(player.send_image(other_room.image(3 * index), filmed.times[index]))
    probe.wait(lambda: stamp_of(probe.heard["pose"][-1]) == filmed.times[124], "for a pose in the second map")
    assert not [pose for pose in probe.heard["pose"] if filmed.times[24] < stamp_of(pose) < filmed.times[40]]
    probe.wait(lambda: any("begins anew" in status["message"] for _, status in probe.reports), "for the warning")


def motion(x=0.0, y=0.0, yaw=0.0):
    return pose_from(cv2.Rodrigues(np.array([0, 0, yaw], float))[0], np.array([x, y, 0]))


def drive(alter, stride_m=0.03, frames=60):
    """Straight on at 15 Hz, with odometry that is 5% short. Where map→odom puts the robot, and the warnings."""
    correction, places, warnings = Correction(), [], []
    for index in range(frames):
        fix = alter(index, Fix(index / 15, motion(index * stride_m), motion(0.95 * index * stride_m), MapChanges()))
        correction.add(fix)
        places.append((correction.taken.map_from_odom @ fix.odom_from_cam)[:2, 3] if correction.taken else [np.nan] * 2)
        warnings.append(correction.warning(fix.time))
    return np.linalg.norm(places - np.arange(frames)[:, None] * [stride_m, 0], axis=1), warnings


def moved(fix, **by):
    return replace(fix, map_from_cam=fix.map_from_cam @ motion(**by))


@pytest.mark.parametrize("stride_m", [0, 0.03, 1.2])
@pytest.mark.parametrize("wild", [[0], [30], [30, 31, 32, 33]])
@pytest.mark.parametrize("by", [{"y": 73}, {"y": 2}, {"yaw": 1.5}])
def test_wild_poses_do_not_move_the_robot(stride_m, wild, by):
    errors_m, warnings = drive(lambda index, fix: moved(fix, **by) if index in wild else fix, stride_m)
    assert np.nanmax(errors_m) <= 0.35 * stride_m and errors_m[-1] < 1e-9 and not any(warnings)


def stepped(y, changes=MapChanges()):  # noqa: B008
    return lambda index, fix: replace(moved(fix, y=y), changes=changes) if index >= 30 else fix


def test_a_loop_moves_the_robot_at_once():
    errors_m, warnings = drive(stepped(2, MapChanges(loops=1)))
    assert errors_m[32] == pytest.approx(2) and not any(warnings)


@pytest.mark.parametrize(("step_m", "moved_m"), [(0.4, 0), (5, 4)])
def test_a_slip_or_a_new_scale_is_followed_once_it_lasts_and_is_reported(step_m, moved_m):
    errors_m, warnings = drive(stepped(step_m, MapChanges(0, moved_m)))
    assert errors_m[2:44].max() < 0.03 and "is held" in warnings[43]
    assert errors_m[-1] == pytest.approx(step_m) and f"by {step_m:.2f} m" in warnings[-1]


def test_a_large_step_with_no_cause_is_not_followed_whatever_mapping_does_later():
    def alter(index, fix):
        return stepped(73, MapChanges(index // 60, index / 10))(index, fix)

    errors_m, warnings = drive(alter, stride_m=1.2, frames=200)
    assert errors_m[-1] == pytest.approx(0.05 * 1.2 * 170) and all("is held" in warning for warning in warnings[40:])


def test_the_camera_is_followed_while_the_odometry_stands_still():
    errors_m, warnings = drive(lambda index, fix: replace(fix, odom_from_cam=motion(0.3 * min(index, 30))), 0.3)
    assert errors_m[2:].max() < 1e-9 and "stands still" in warnings[-1]


def test_a_scale_that_the_odometry_contradicts_gives_no_correction():
    errors_m, warnings = drive(lambda index, fix: replace(fix, map_from_cam=motion(2.0 * index)), stride_m=1.2)
    assert np.isnan(errors_m).all() and "is withheld" in warnings[-1]


@pytest.mark.parametrize("jumped", [range(30, 60), [30]])
def test_the_robot_stays_in_place_when_its_odometry_jumps(jumped):
    def reset(index, fix):
        return replace(fix, odom_from_cam=motion(-5, 1, 2) @ fix.odom_from_cam) if index in jumped else fix

    errors_m, warnings = drive(reset)
    assert errors_m[2:].max() < 1e-9 and "the odometry jumped" in warnings[-1]


def pair(odometry_of, frames=120):
    """Frames at 10 Hz, each followed by the odometry stamps that `odometry_of` gives for it."""
    pairing, paired, warnings = Pairing(), [], []
    for index in range(frames):
        pairing.add_frame(100 + index / 10, index)
        for stamp in odometry_of(index):
            pairing.add_odometry(100 + stamp)
        paired += [(frame, index) for frame in pairing.ready()]
        warnings.append(pairing.warning)
    return dict(paired), warnings


def test_frames_wait_for_late_odometry():
    paired, warnings = pair(lambda index: [index / 10] if index < 30 else [(index - 12) / 10] if index >= 42 else [])
    assert paired == {frame: frame + 12 * (frame >= 30) for frame in range(108)}
    assert not any(warnings[:30]) and all("late" in warning for warning in warnings[40:])


def test_frames_in_a_silence_of_the_odometry_are_not_paired():
    paired, warnings = pair(lambda index: [] if 30 <= index < 30 + 12 * HISTORY_S else [index / 10])
    assert list(paired) == [*range(30), *range(90, 120)] and "stopped" in warnings[89] and not warnings[-1]


def test_slow_odometry_is_no_fault_and_another_clock_is():
    paired, warnings = pair(lambda index: [] if index % 10 else [index / 10])
    assert list(paired) == list(range(111)) and not any(warnings[10:])
    paired, warnings = pair(lambda index: [1000 + index / 10])
    assert not paired and "share a clock" in warnings[-1]


def test_an_overload_is_reported_while_it_lasts():
    load = Load()
    load.note(100, 3)
    assert not load.is_excessive
    load.note(200, 63)
    assert load.is_excessive
    for beat in range(LOAD_BEATS):
        load.note(215 + 15 * beat, 63)
    assert not load.is_excessive


def test_photos_that_continue_a_map_are_kept_before_any_save(tmp_path):
    path = shutil.copy(Path(__file__).parent / "fixtures" / "photos_v1.acsfm", tmp_path)
    mapping = MapStore(Parameters(output_dir=str(tmp_path), map_file=path)).first("", PHOTOS)
    tracks, keyframe = PHOTOS.ingest(CONFIG, None, mapping.next_keyframe).add(next(iter(render_walk(1, camera=SMALL))))
    mapping.track(tracks)
    mapping.add_keyframe(keyframe, 0)
    assert not mapping.flush() and keyframe.id in mapping.file.keyframe_fields()
    assert mapping.finish()[1].keyframes.tolist() == mapping.home_model().keyframes.tolist() == [0, 1, 2, 3, 4]
