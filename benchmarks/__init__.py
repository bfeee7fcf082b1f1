"""Each module prints measured figures beside their targets and peers: `python -m benchmarks.NAME`."""
