"""A result says how good it is, and what cannot be trusted is withheld with its cause."""

import json
from itertools import islice

import numpy as np
import pytest
from video_scenes import SMALL, run

from acsfm_ros import Camera, Config, NoReconstruction, Reconstructor
from acsfm_ros.cli import main
from acsfm_ros.geometry.poses import angle_of, fit_similarity, scale_of, transform
from acsfm_ros.io import open_source
from acsfm_ros.io.tum import read_tum
from acsfm_ros.records import Frame, Quality, Stretch
from acsfm_ros.sfm import IncrementalSfm
from acsfm_ros.sfm.map.storage import DOUBT
from acsfm_ros.synthetic import render_walk

SPARSE = Config(dense=False)


def errors(model, truth):
    """The ATE and its stated value, in metres; the path's spread; and the median orientation error in degrees."""
    ours, true = model.trajectory.world_from_cam, np.array([truth.at(time) for time in model.trajectory.times])
    true_from_ours = fit_similarity(ours[:, :3, 3], true[:, :3, 3])
    ate_m = np.sqrt(np.square(transform(true_from_ours, ours[:, :3, 3]) - true[:, :3, 3]).sum(1).mean())
    turns = true[:, :3, :3] @ ours[:, :3, :3].swapaxes(1, 2)
    off_deg = np.degrees(np.median(angle_of(turns[len(turns) // 2].T @ turns)))
    return ate_m, model.quality.position * scale_of(true_from_ours), np.sqrt(true[:, :3, 3].var(0).sum()), off_deg


@pytest.mark.parametrize("name", ["kitchen", "street", "fountain"])
def test_the_stated_uncertainty_is_near_the_error(data, name):
    source = data / name / ("images" if name == "fountain" else "video.mp4")
    frames = open_source(source, Camera.from_file(data / name / "camera.yaml"))
    with Reconstructor(config=SPARSE) as reconstructor:
        model = reconstructor.run(islice(frames, 300) if name == "kitchen" else frames).sparse
    ate_m, stated_m, *_ = errors(model, read_tum(data / name / "groundtruth.tum"))
    assert 1 / 3 < stated_m / ate_m < 3 and 0.05 < model.quality.reprojection_px < 0.6 and not model.quality.unposed


@pytest.mark.parametrize("fault", ["dark", "blurred"])
def test_bad_images_give_right_poses_or_none(data, fault):
    images = [frame.grey.copy() for frame in islice(open_source(data / "kitchen" / "video.mp4"), 150)]
    camera, rng = Camera.from_file(data / "kitchen" / "camera.yaml"), np.random.default_rng(0)
    if fault == "dark":
        images = [np.clip(0.08 * image + 5 * rng.standard_normal(image.shape, "f4"), 0, 255) for image in images]
    else:
        images = [np.mean(images[max(i - 3, 0) : i + 4], axis=0, dtype="f4") for i in range(len(images))]
    model = run((Frame.from_image(np.uint8(image), n / 30, camera) for n, image in enumerate(images)), Config()).model
    assert len(model.trajectory) + sum(stretch.frames for stretch in model.quality.unposed) == 150
    for each in (model, *model.others):
        if len(each.trajectory):
            ate_m, _, spread_m, off_deg = errors(each, read_tum(data / "kitchen" / "groundtruth.tum"))
            assert ate_m < 0.1 * spread_m and off_deg < 3


def test_a_pan_gives_no_map_and_says_what_to_do(data, tmp_path, capsys):
    assert main(["reconstruct", str(data / "pan" / "video.mp4"), "-o", str(tmp_path), "--no-dense"]) == 1
    assert "move sideways" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def lap():
    return run(islice(render_walk(480, camera=SMALL), 0, None, 3))


def with_doubt(lap, turn_rad):
    """The state of the map if, from its middle on, a version turned so far had fitted as well."""
    state = lap.sfm.state()
    middle = state["keyframes"]["id"][len(state["keyframes"]) // 2]
    return state | {"doubts": np.array([(0, middle, (0, turn_rad, 0))], DOUBT), "judged": np.empty(0, int)}, middle


def test_a_map_is_cut_where_it_is_in_doubt_and_the_verdict_is_stored(lap):
    state, middle = with_doubt(lap, 0.3)
    (sfm := IncrementalSfm(SPARSE, state=state)).finish()
    for model in sfm.model(), IncrementalSfm(SPARSE, state=sfm.state()).model():
        first, second = sorted([model, *model.others], key=lambda each: each.keyframes[0])
        assert first.keyframes[-1] < middle == second.keyframes[0]
        assert len(first.trajectory) + len(second.trajectory) == 160
        assert all("another map" in stretch.cause for stretch in first.quality.unposed) and first.quality.unposed
    assert set(sfm.update().map_ids) == {first.map_id, second.map_id}


def test_a_map_is_cut_at_a_contested_step_also_when_its_keyframe_is_culled(lap):
    state, middle = with_doubt(lap, 0)
    sfm = IncrementalSfm(SPARSE, state=state | {"contested": np.array([middle])})
    sfm._frames.hand_over(sfm._world, row := sfm._world.row_of(middle), row - 1)
    sfm._world.remove_keyframe(row)
    sfm.finish()
    first, second = sorted([sfm.model(), *sfm.model().others], key=lambda each: each.keyframes[0])
    assert first.keyframes[-1] < middle < second.keyframes[0]
    assert len(first.trajectory) + len(second.trajectory) == 160


def test_nothing_is_localised_in_a_map_that_was_withheld(lap):
    state, config = lap.sfm.state(), Config(localize=True)
    sfm = IncrementalSfm(config, state=state | {"trusted": state["trusted"][:0]})
    result = run(islice(render_walk(480, camera=SMALL), 0, 60, 3), config, sfm=sfm, stored=lap.keyframes)
    assert all(pose.world_from_cam is None for pose in result.poses) and not result.posed


def test_a_map_that_a_killed_run_left_unjudged_is_judged_before_it_is_localised_in(lap):
    state, middle = with_doubt(lap, 0.3)
    update = IncrementalSfm(Config(localize=True), state=state).update()
    assert not set(update.map_ids[update.keyframes < middle]) & set(update.map_ids[update.keyframes >= middle])


def test_a_slight_doubt_only_adds_to_the_uncertainty(lap):
    (sfm := IncrementalSfm(SPARSE, state=with_doubt(lap, 0.03)[0])).finish()
    assert len(sfm.model().trajectory) == 160
    assert sfm.model().quality.orientation_deg > 2 * lap.model.quality.orientation_deg


def test_a_map_stored_before_there_were_verdicts_is_shown_whole(lap):
    state = {name: array for name, array in with_doubt(lap, 0.3)[0].items() if name not in ("judged", "trusted")}
    (sfm := IncrementalSfm(SPARSE, state=state)).finish()
    assert len(sfm.model().trajectory) == 160 and sfm.model().quality.orientation_deg > 3


def test_the_report_names_each_unposed_stretch_and_export_repeats_it(tmp_path, capsys):
    walk = render_walk(100, camera=SMALL)
    images = [walk.image(i) * (i < 90) for i in range(100)]
    with Reconstructor(None, SPARSE) as reconstructor:
        result = reconstructor.run(Frame.from_image(image, n / 30) for n, image in enumerate(images))
    quality = result.save(tmp_path / "run")["quality"]
    (stretch,) = quality["unposed"]
    assert (stretch["first_s"], stretch["frames"]) == (3, 10) and "too few corners" in stretch["cause"]
    assert abs(result.camera.fx / SMALL.fx - 1) < 0.03 and 0 < quality["focal_percent"] < 3
    assert quality["scale_percent"] is None and quality["gravity_deg"] > 0 and quality["aids"] == {}
    assert main(["export", str(tmp_path / "run" / "map.acsfm"), "-o", str(tmp_path / "again"), "--no-dense"]) == 0
    assert f"Quality: {result.quality()}\n" in capsys.readouterr().out
    assert json.loads((tmp_path / "again" / "report.json").read_text())["quality"] == quality


def test_a_still_camera_is_told_to_move():
    image = render_walk(1, camera=SMALL).image(0)
    with pytest.raises(NoReconstruction, match="move sideways"), Reconstructor(SMALL, SPARSE) as reconstructor:
        reconstructor.run(Frame.from_image(image, n / 30) for n in range(40))


def test_the_line_of_quality():
    quality = Quality(
        0.3, 0.00423, 0.156, None, 1.24, 0.6, (Stretch(2, 3, 31, "dark"),), {"odometry": "left out: late"}
    )
    assert quality.line(metric=True) == (
        "poses are good to about 4.2 mm and 0.16°, the metre to 1.2%, the vertical to 0.6°; "
        "31 frame(s) have no pose in this map, most from 2.0 s on (dark); odometry was left out"
    )
