"""Two hosts as two new network namespaces joined by a veth pair: a cut link and killed workers. It needs root."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

from acsfm_ros.geometry.poses import Trajectory
from acsfm_ros.synthetic import CAMERA, render_walk

from .paths import ROOT
from .ros_harness import Clip, Player, Probe

NEW_HOST = ["unshare", "-nm", "sh", "-c", 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"]
LIMIT_S, CUT_S = 600, 10
FRAMES, STRIDE = 50, 3
"""In each of the three phases. The stride makes them cover enough of the room for pairs to be proposed."""


def run(folder):
    """The figures of the scenario."""
    code = "import sys; from support.two_hosts import on_first_host; on_first_host(sys.argv[1])"
    command = [*NEW_HOST, "timeout", "-s", "KILL", str(LIMIT_S), sys.executable, "-c", code, folder]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def on_first_host(folder):
    second = subprocess.Popen([*NEW_HOST, "sh", "-c", f"echo; exec sleep {LIMIT_S}"], stdout=subprocess.PIPE)
    try:
        second.stdout.readline()
        remote = ["nsenter", f"--target={second.pid}", "--net", "--mount", f"--wd={ROOT}"]
        ip([], f"link add first type veth peer name second netns {second.pid}")
        for prefix, link, address in (([], "first", "192.0.2.1/24"), (remote, "second", "192.0.2.2/24")):
            ip(prefix, f"address add {address} dev {link}")
            ip(prefix, f"link set {link} up")
        with Probe(Path(folder), discovery="SUBNET") as probe:
            print(json.dumps(scenario(probe, remote)))
    finally:
        second.kill()


def ip(prefix, words):
    subprocess.run([*prefix, "ip", *words.split()], check=True)


def scenario(probe, remote):
    for name in ("frame_ingest", "pair_scheduler", "incremental_sfm"):
        probe.start(name)
    workers = [probe.start(name, prefix=remote) for name in ("pose_estimator", "dense_mapper")]
    probe.listen("pose", "dense_cloud")
    walk = render_walk(3 * FRAMES * STRIDE, camera=CAMERA.resized(480, 360))
    truth = Trajectory(walk.times[::STRIDE], walk.world_from_cam[::STRIDE])
    clip = Clip(map(walk.image, range(0, len(walk), STRIDE)), walk.camera, truth)
    player, figures = Player(probe, clip), {}

    def play(phase):
        """Gives the share of its frames that were posed."""
        before = len(probe.heard["pose"])
        player.play(range(phase * FRAMES, (phase + 1) * FRAMES))
        probe.wait(lambda: probe.count("incremental_sfm", "frames") > probe.observed[-1][1], "for the last frame")
        return (len(probe.heard["pose"]) - before) / FRAMES

    def catch_up():
        """Wait until all pairs have been estimated and the dense cloud has grown. Gives the seconds taken."""
        start, newest = time.monotonic(), max(keyframe for *_, keyframe in probe.observed)
        for role in ("pair_scheduler", "pose_estimator", "dense_mapper"):
            probe.wait(lambda role=role: probe.count(role, "keyframe") == newest, f"for {role} to catch up")
        probe.wait(lambda: not probe.count("pair_scheduler", "outstanding"), "for the pairs")
        probe.wait(lambda: probe.count("pair_scheduler", "answers") > done["answers"], "for new answers")
        probe.wait(
            lambda: any(cloud.width > done["points"] for cloud in probe.heard["dense_cloud"][-1:]), "for a cloud"
        )
        done.update(answers=probe.count("pair_scheduler", "answers"), points=probe.heard["dense_cloud"][-1].width)
        return time.monotonic() - start

    done = {"answers": -1, "points": 0}
    play(0)
    catch_up()

    ip(remote, "link set second down")
    restore_at = time.monotonic() + CUT_S
    figures["posed_while_cut"] = play(1)
    probe.said("incremental_sfm", "dense_mapper has stopped or cannot be reached")
    time.sleep(max(restore_at - time.monotonic(), 0))
    ip(remote, "link set second up")
    figures["catch_up_after_cut_s"] = catch_up()

    for worker in workers:
        worker.stop(signal.SIGKILL)
    figures["posed_while_dead"] = play(2)
    probe.start("pose_estimator")
    probe.start("dense_mapper", prefix=remote)
    figures["catch_up_after_kill_s"] = catch_up()
    figures["reissued"] = probe.count("pair_scheduler", "reissued")
    figures["saved"] = probe.call("save").message
    return figures
