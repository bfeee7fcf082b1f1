"""The nodes on real topics: `.ci/isolated python -m benchmarks.live [PART ...]`. The part `soak` takes ten minutes."""

import contextlib
import itertools
import json
import os
import shutil
import sys
import time

import cv2
import numpy as np

from acsfm_ros import Camera
from acsfm_ros.geometry.poses import Trajectory
from acsfm_ros.io import open_source
from acsfm_ros.io.sources.transforms import stamp_of
from support import two_hosts
from support.paths import DATA
from support.robot_run import RobotRun
from support.ros_harness import FIVE, Clip, Player, Probe

from .common import RUNS, print_table, reconstruct, score
from .long_runs import INPUTS, unseen

SEQUENCE, RATE_HZ = "kitchen", 30
VIDEO, CALIBRATION = DATA / SEQUENCE / "video.mp4", DATA / SEQUENCE / "camera.yaml"
NO_TARGET = ""
HEADERS = {"interfaces": ["Input", "Video, s", "Host", "Processing, s", "Whole, s", "CPU, s", "Posed", "ATE, mm"]}


def folder(name):
    shutil.rmtree(path := RUNS / "live" / name, ignore_errors=True)
    path.mkdir(parents=True)
    return path


def load(frames=None):
    """The video's images and camera."""
    return [frame.colour() for frame in itertools.islice(open_source(VIDEO), frames)], Camera.from_file(CALIBRATION)


class Live:
    """Five processes, and a camera that keeps its rate whatever they do. It plays its images forth and back."""

    def __init__(self, probe, images, camera, **parameters):
        self.probe, self.images, self.sent = probe, images, {}
        self.nodes = [probe.start(name, **parameters) for name in FIVE]
        probe.listen("pose", keep=stamp_of)
        clip = Clip(images, camera, Trajectory(np.zeros(1), np.eye(4)[None]))
        self.player, self.start = Player(probe, clip, paced=False), clip.times[0]
        probe.wait(lambda: all(probe.diagnostics.get(name, {}).get("keyframe") != "-1" for name in FIVE[1:3]))
        probe.wait(lambda: len(probe.diagnostics) == len(FIVE))

    def play(self, frames, rate_hz=RATE_HZ):
        """Gives the share of these frames that were posed, and their latencies in ms."""
        first, start, last = len(self.sent), time.perf_counter(), len(self.images) - 1
        for number in range(first, first + frames):
            time.sleep(max(start + (number - first) / rate_hz - time.perf_counter(), 0))
            self.sent[number] = time.perf_counter()
            self.player.send_image(self.images[last - abs(number % (2 * last) - last)], self.start + number / RATE_HZ)
        self.rate_hz = frames / (time.perf_counter() - start)
        time.sleep(0.5)
        latencies = self.delays_s("pose", self.probe.heard["pose"], first)
        return len(latencies) / frames, 1000 * latencies

    def delays_s(self, name, stamps, first=0):
        """From sending each image to the first message with its stamp."""
        numbers = [round((stamp - self.start) * RATE_HZ) for stamp in stamps]
        arrivals = dict(reversed(list(zip(numbers, self.probe.arrived[name]))))
        return np.array([at - self.sent[number] for number, at in arrivals.items() if number >= first])

    def shed(self):
        return self.probe.count("frame_ingest", "dropped_shed") + self.probe.count("frame_ingest", "dropped_missed")

    def memory_mb(self):
        return sum(node.memory_mb() for node in self.nodes)

    def longest_queue(self):
        return max(int(values.get("queue", 0)) for _, values in self.probe.reports)


@contextlib.contextmanager
def live(name, images, camera, **parameters):
    with Probe(folder(name)) as probe:
        yield Live(probe, images, camera, **parameters)


def p95(values):
    return float(np.percentile(values, 95)) if len(values) else np.nan


def stream():
    images, camera = load()
    with live("stream", images, camera) as run:
        probe = run.probe
        probe.listen("sparse_cloud", "dense_cloud", keep=lambda cloud: (stamp_of(cloud), cloud.width))
        posed, latencies = run.play(len(images))
        clouds = {name: [width for _, width in probe.heard[name]] for name in ("sparse_cloud", "dense_cloud")}
        geometry = run.delays_s("dense_cloud", [stamp for stamp, _ in probe.heard["dense_cloud"]])
        probe.call("save")
        table = np.loadtxt(trajectory := probe.folder / "out" / "trajectory.tum")
        table[:, 0] -= run.start
        np.savetxt(trajectory, table, "%.9f")
        figures = score(SEQUENCE, trajectory.parent)
    with live("stream-sparse", images, camera, dense=False) as run:
        alone = run.play(400)[1]
    yield "30 Hz topic, five processes: frames posed", posed, ">= 0.9"
    yield "  image to pose, median, ms", float(np.median(latencies)), NO_TARGET
    yield "  image to pose, 95th percentile, ms", p95(latencies), "<= 33"
    yield "  the same with dense false (400 frames), ms", p95(alone), "the same"
    for name, sizes in clouds.items():
        yield f"  {name}: snapshots, points", f"{len(sizes)}, {sizes[0]} to {sizes[-1]}", "grows"
    yield "  keyframe's image to its dense cloud, 95th percentile, s", p95(geometry), "<= 1"
    yield "  saved ATE, mm", 1000 * figures["ate_m"], NO_TARGET
    yield "  saved dense F", figures["f_score"], NO_TARGET


def read_file(run, executables, video, calibration):
    """Nodes read a video at full speed, and save in `run`/out. Gives the report, with wall_s and each one's cpu_s."""
    with Probe(run) as probe:
        start = time.perf_counter()
        nodes = [probe.start(name, source=video, camera_file=calibration, source_speed=0) for name in executables]
        probe.wait(lambda: any("saved" in node.output() for node in nodes), "for the end of the source", 900)
        costs = {"wall_s": time.perf_counter() - start, "cpu_s": [node.cpu_s() for node in nodes]}
    return json.loads((run / "out" / "report.json").read_text()) | costs


def interfaces():
    """Each reads the same file with all stages and writes all outputs. The whole time includes its start-up."""
    for name in INPUTS:
        video, calibration = (scene := unseen(name)) / "video.mp4", scene / "camera.yaml"
        for host, executables in {"command line": (), "all_nodes": ["all_nodes"], "five processes": FIVE}.items():
            run = folder("interfaces")
            if executables:
                report = read_file(run, executables, video, calibration)
            else:
                report = reconstruct(video, run / "out", "--camera", calibration)
            seconds = report["processing_s"], report["wall_s"], float(np.sum(report["cpu_s"]))
            yield (
                name,
                report["frames"] / RATE_HZ,
                host,
                *seconds,
                report["posed"],
                1000 * score(scene, run / "out")["ate_m"],
            )


def cost():
    """Both read the file and write all outputs, and both pay for their start-up."""
    alone = reconstruct(VIDEO, run := folder("in-process"), "--camera", CALIBRATION)
    ate_m = score(SEQUENCE, run)["ate_m"]
    cpu_s = read_file(run := folder("five"), FIVE, VIDEO, CALIBRATION)["cpu_s"]
    theirs_m = score(SEQUENCE, run / "out")["ate_m"]
    yield "Five processes / in-process: CPU time", sum(cpu_s) / alone["cpu_s"], "<= 1.5"
    yield "  CPU s, by node / in-process", f"{' + '.join(f'{s:.1f}' for s in cpu_s)} / {alone['cpu_s']:.1f}", NO_TARGET
    yield "  ATE", theirs_m / ate_m, "<= 2"


def full_hd():
    images, camera = load(200)
    camera = Camera.pinhole(640, 360, camera.fx, camera.fy, camera.cx, camera.cy - 60).resized(1920, 1080)
    with live("1080p", [cv2.resize(image[60:420], camera.size) for image in images], camera) as run:
        posed, latencies = run.play(360)
        time.sleep(1)
        tracked = 1 - run.shed() / 360
    yield "1080p bgr8 topic at 30 Hz: frames not shed", tracked, "real time"
    yield "  frames posed", posed, NO_TARGET
    yield "  image to pose, 95th percentile, ms", p95(latencies), NO_TARGET


def overload():
    with live("overload", *load(300)) as run:
        probe = run.probe
        run.play(150)
        time.sleep(1)
        before_mb, start, shed_before = run.memory_mb(), probe.count("frame_ingest", "tracked"), run.shed()
        run.play(4000, rate_hz=500)
        time.sleep(1)
        offered_hz, flooded_mb = run.rate_hz, run.memory_mb()
        tracked, shed = probe.count("frame_ingest", "tracked"), run.shed() - shed_before
        taken = (tracked - start) / 4000
        run.play(90)
        posed, latencies = run.play(150)
        yield f"Overload at {offered_hz:.0f} Hz: offered / taken", 1 / taken, ">= 3"
        yield "  frames neither tracked nor counted as shed", int(4000 - (tracked - start) - shed), "0"
        yield "  longest queue", run.longest_queue(), "bounded"
        yield "  memory before, after, MB", f"{before_mb:.0f}, {flooded_mb:.0f}", "bounded"
        yield "  3 s later at 30 Hz: frames posed", posed, "recovers"
        yield "  and image to pose, 95th percentile, ms", p95(latencies), NO_TARGET
        sizes_mb = []
        for _ in range(3):
            probe.call("reset")
            time.sleep(1)
            sizes_mb.append(run.memory_mb())
            run.play(60)
        yield "  memory after each of three resets, MB", ", ".join(f"{size:.0f}" for size in sizes_mb), "freed"


def robot():
    run = RobotRun()
    with Probe(path := folder("robot")) as probe:
        for name in FIVE:
            probe.start(name)
        probe.listen("tf", "map")
        run.play(probe, run.write(path / "bag"))
        errors_m = run.errors_m(probe.wait(lambda: probe.transforms("odom")))
        occupied, inside = run.grid_shares(run.last_grid(probe))
    drift_m = np.linalg.norm((run.odom_from_base - run.start_from_base)[:, :3, 3], axis=1).max()
    yield "Robot bag: worst position by map→odom, cm", 100 * errors_m.max(), "<= 5"
    yield "  by odometry alone, cm", 100 * drift_m, NO_TARGET
    yield "  seen wall cells occupied", occupied, ">= 0.9"
    yield "  free cells inside an obstacle", inside, "<= 0.005"


def hosts():
    if os.geteuid():
        yield "Two hosts", "not run: it needs root", NO_TARGET
        return
    figures = two_hosts.run(folder("hosts"))
    yield "Two hosts: frames posed while the link is cut for 10 s", figures["posed_while_cut"], "1"
    yield "  all work done after it returns, s", figures["catch_up_after_cut_s"], "done"
    yield "  frames posed while the workers are dead", figures["posed_while_dead"], "1"
    yield "  all work done by new workers, s", figures["catch_up_after_kill_s"], "done"


def soak():
    with live("soak", *load()) as run:
        run.probe.listen("sparse_cloud", "dense_cloud", keep=stamp_of)
        for minute in range(1, 11):
            posed, latencies = run.play(60 * RATE_HZ)
            keyframes = run.probe.count("incremental_sfm", "keyframes")
            figures = f"{posed:.3f}, {p95(latencies):.1f}, {keyframes:.0f}, {run.memory_mb():.0f}"
            yield f"Minute {minute}: posed, 95th percentile ms, keyframes, MB", figures, "bounded"
        yield "  longest queue", run.longest_queue(), "bounded"
        yield "  frames shed", run.shed(), NO_TARGET


if __name__ == "__main__":
    QUICK = [stream, cost, interfaces, full_hd, overload, robot, hosts]
    PARTS = {part.__name__: part for part in (*QUICK, soak)}
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no part {unknown.pop()}: choose from {', '.join(PARTS)}")
    for part in [PARTS[name] for name in sys.argv[1:]] or QUICK:
        print_table(f"ROS 2: {part.__name__}", HEADERS.get(part.__name__, ["", "Measured", "Target"]), list(part()))
