"""Is a result ever wrong? `python -m benchmarks.robustness [--quick] [--seed N] [PART ...]`.

A run is wrong if the poses of any of its maps have an ATE above a tenth of their RMS spread, or a median orientation
error above 3 degrees. For `rotation` only the orientation counts, and for `avenue`, whose truth is rough, only the ATE.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from acsfm_ros import Config, NoReconstruction, Reconstructor
from acsfm_ros.geometry.poses import fit_similarity, scale_of, transform
from acsfm_ros.warm_up import warm_up

from . import altered
from .common import RUNS, print_table

COUNTS = {"runs": (315, 63), "cuts": (200, 36), "strangers": (54, 9)}
"""In full, and with --quick."""
MOST_ATE, MOST_DEG = 0.1, 3.0
HONEST = 3.0
SPARSE = Config(dense=False)


def maps_of(clip, config=SPARSE, map_path=None):
    """The SparseModel of every map, the largest first."""
    with Reconstructor(clip.camera, config, map_path=map_path) as reconstructor:
        try:
            result = reconstructor.run(clip.frames())
        except NoReconstruction:
            return []
    return [model for model in (result.sparse, *result.sparse.others) if len(model.trajectory)]


def frames_of(model, clip):
    return np.rint(model.trajectory.times / clip.period_s).astype(int)


def judge(model, clip, name, parts=(slice(None),)):
    """One map's errors against the truth. The orientation's is the worst median of the `parts` of the clip."""
    frames, ours = frames_of(model, clip), model.trajectory.world_from_cam
    true = clip.truth[frames]
    true_from_ours = fit_similarity(ours[:, :3, 3], true[:, :3, 3])
    ate_m = np.sqrt(((transform(true_from_ours, ours[:, :3, 3]) - true[:, :3, 3]) ** 2).sum(1).mean())
    spread_m = np.sqrt(true[:, :3, 3].var(0).sum())
    turns = Rotation.from_matrix(true[:, :3, :3] @ ours[:, :3, :3].swapaxes(1, 2))
    off_deg = np.degrees((turns * turns.mean().inv()).magnitude())
    groups = [off_deg[np.isin(frames, np.arange(len(clip.images))[part])] for part in parts]
    worst_deg = max(np.median(group) for group in groups if len(group))
    is_wrong = (name != "rotation" and ate_m > MOST_ATE * spread_m) or (name != "avenue" and worst_deg > MOST_DEG)
    return {
        "posed": len(frames), "ate_m": ate_m, "spread_m": spread_m, "deg": worst_deg, "wrong": bool(is_wrong),
        "stated_m": model.quality.position * scale_of(true_from_ours), "stated_deg": model.quality.orientation_deg,
    }  # fmt: skip


def run(seed):
    kind, name, clip = altered.altered(seed)
    started = time.process_time()
    models = maps_of(clip)
    record = {"kind": kind, "clip": name, "label": clip.label, "frames": len(clip.images)}
    record |= {"cpu_s": time.process_time() - started, "maps": [judge(model, clip, name) for model in models]}
    return record | {"wrong": any(each["wrong"] for each in record["maps"])}


def cut(seed):
    """Across two places no map may hold both sides. Within one, a map that does must be right."""
    first, second, is_one_place = altered.cut(seed)
    clip = replace(first, images=first.images + second.images, truth=np.vstack([first.truth, second.truth]))
    at, name = len(first.images), first.label.split()[0]
    both = [model for model in maps_of(clip) if frames_of(model, clip).min() < at <= frames_of(model, clip).max()]
    maps = [judge(model, clip, name, (slice(at), slice(at, None))) for model in both]
    is_wrong = any(each["wrong"] or not is_one_place for each in maps)
    kind = "cut within a clip" if is_one_place else "cut between clips"
    return {"kind": kind, "label": f"{first.label} | {second.label}", "maps": maps, "wrong": is_wrong}


def stranger(seed):
    """Noise or the mirrored scene, localised in a stored map or continuing it. Neither may join it."""
    rng = np.random.default_rng(seed)
    clip = altered.excerpt(altered.CLIPS[seed % len(altered.CLIPS)], rng, (80, 140))
    is_noise, localize = seed % 4 == 0, rng.random() < 0.5
    other = (
        altered.noise(clip.part(slice(40)), rng) if is_noise else replace(altered.mirrored(clip), camera=clip.camera)
    )
    with tempfile.TemporaryDirectory() as folder:
        stored = [k for model in maps_of(clip, map_path=Path(folder) / "map") for k in model.keyframes]
        models = maps_of(other, Config(dense=False, localize=localize), Path(folder) / "map") if stored else []
    grown = [model for model in models if model.keyframes.max() > max(stored)]
    is_wrong = any(is_noise or np.isin(model.keyframes, stored).any() for model in grown) or (localize and bool(models))
    kind = "noise against a stored map" if is_noise else "mirrored scene against a stored map"
    return {"kind": kind, "label": other.label + ", localised" * localize, "maps": [], "wrong": is_wrong}


JOBS = {"runs": run, "cuts": cut, "strangers": stranger}


def work(job):
    part, seed = job
    return {"part": part, "seed": seed} | JOBS[part](seed)


def is_honest(record):
    """Whether the largest map's stated uncertainty is within a factor of its error."""
    first = record["maps"][0]
    stated, true = ("stated_deg", "deg") if record["clip"] == "rotation" else ("stated_m", "ate_m")
    return 1 / HONEST <= first[stated] / first[true] <= HONEST


def summarise(title, records, key):
    rows = []
    for value in [*dict.fromkeys(record[key] for record in records), "all"]:
        own = [record for record in records if value in (record[key], "all")]
        mapped, frames = [record for record in own if record["maps"]], sum(record["frames"] for record in own)
        largest = [record["maps"][0] for record in mapped]
        shares = [each["ate_m"] / each["spread_m"] for each in largest]
        rows.append(
            [value, len(own), sum(record["wrong"] for record in own),
             100 * sum(each["posed"] for record in own for each in record["maps"]) / frames,
             100 * sum(each["posed"] for each in largest) / frames, 100 * np.median(shares or [np.nan]),
             100 * np.mean([is_honest(record) for record in mapped] or [np.nan]),
             1000 * sum(record["cpu_s"] for record in own) / frames]
        )  # fmt: skip
    header = ["", "Runs", "Wrong (0)", "Posed, %", "In the largest map, %", "Median ATE, % of spread"]
    print_table(title, [*header, "Uncertainty within 3x, % (≥ 90)", "CPU ms a frame"], rows)


def report(records):
    if runs := [record for record in records if record["part"] == "runs"]:
        summarise("Altered clips", runs, "kind")
        if sound := [record for record in runs if record["kind"] not in altered.DEGRADED]:
            summarise("Those whose images were not degraded (posed: ≥ 99%)", sound, "clip")
    if others := [record for record in records if record["part"] != "runs"]:
        kinds = {record["kind"]: [each for each in others if each["kind"] == record["kind"]] for record in others}
        rows = [
            [kind, len(own), sum(each["wrong"] for each in own), sum(bool(each["maps"]) for each in own)]
            for kind, own in kinds.items()
        ]
        print_table("Cuts and strangers", ["", "Runs", "False (0)", "Joined across the cut"], rows)
    for record in records:
        if record["wrong"]:
            print(f"Wrong: {record['part']} seed {record['seed']}: {record['label']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(JOBS), help=" ".join(JOBS))
    parser.add_argument("--quick", action="store_true", help="a fifth of the runs")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    warm_up(skip=["dense"])
    for name in altered.CLIPS:
        altered.whole(name)
    jobs = [(part, options.seed + n) for part in options.parts for n in range(COUNTS[part][options.quick])]
    with multiprocessing.get_context("spawn").Pool() as pool:
        records = pool.map(work, jobs, chunksize=1)
    (RUNS / f"robustness-{options.seed}.json").write_text(json.dumps(records, indent=1))
    report(records)


if __name__ == "__main__":
    main()
