"""Minimal solvers for compiled code. None calls LAPACK or allocates.

Every solver is `solve(source, target, models) -> count`. `source` and `target` hold three numbers per match: unit
rays or, as a resection's source, points. Solution i is written at `models[i * MODEL_SIZE:]`: see `vectors.py`.
"""
