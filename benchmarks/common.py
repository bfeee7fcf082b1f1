"""How the command, the peers and the judge are run, and how figures are printed."""

import json
import subprocess
import sys
from pathlib import Path

from support.paths import DATA, ROOT

TOOLS = ROOT.parent / "shared" / "tools"
RUNS = ROOT / "runs"
# A child's peak memory starts at its parent's size, so a small process stands between.
MEASURE = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
wall_s, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({"wall_s": wall_s, "cpu_s": used.ru_utime + used.ru_stime, "peak_mb": used.ru_maxrss / 1024}))
sys.exit(status)
"""


def score(sequence, run, *options):
    """The judge's figures for the output folder `run`."""
    command = [sys.executable, TOOLS / "score.py", DATA / sequence, run, *options]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def reconstruct(source, run, *options):
    """Run the command line. Gives its report with wall_s, cpu_s and peak_mb added, or None if it found no map."""
    command = [sys.executable, "-m", "acsfm_ros", "reconstruct", source, "-o", run, "--overwrite", *options]
    child = subprocess.run([sys.executable, "-S", "-c", MEASURE, *command], cwd=ROOT, stdout=subprocess.PIPE)
    return None if child.returncode else json.loads((Path(run) / "report.json").read_text()) | json.loads(child.stdout)


def peer(name, sequence):
    """Run a peer. Gives its timing and score, or None if it built no map."""
    run = RUNS / f"{name}-{Path(sequence).name}"
    if subprocess.run([sys.executable, TOOLS / "peers.py", name, DATA / sequence, run], capture_output=True).returncode:
        return None
    timing = json.loads((run / "timing.json").read_text())
    return timing | (score(sequence, run) if (DATA / sequence / "groundtruth.tum").exists() else {})


def print_table(title, header, rows):
    """A Markdown table; floats get three significant digits."""
    cells = [[f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n## {title}\n")
    for row in cells:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths)) + " |", flush=True)
