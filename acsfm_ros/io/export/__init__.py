"""The result of a run, and its output folder."""
