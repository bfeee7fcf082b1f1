"""Binary PLY files of clouds and meshes."""

from pathlib import Path

import numpy as np

_TYPES = {"<f4": "float", "<f8": "double", "|u1": "uchar"}
FAR = 1e4
"""Beyond this, as with poses in UTM, float32 no longer holds millimetres."""


def write_ply(
    path: Path,
    points: np.ndarray,
    colours: np.ndarray,
    normals: np.ndarray | None = None,
    source: np.ndarray | None = None,
    triangles: np.ndarray | None = None,
) -> None:
    place = "<f8" if np.abs(points).max(initial=0) > FAR else "<f4"
    groups = [("x y z", place, points), ("nx ny nz", "<f4", normals), ("red green blue", "|u1", colours)]
    groups = [group for group in [*groups, ("source", "|u1", source)] if group[2] is not None]
    vertices = np.empty(len(points), [(names, kind, (len(names.split()),)) for names, kind, _ in groups])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    for names, kind, values in groups:
        vertices[names] = np.reshape(np.asarray(values), vertices[names].shape)
        header += [f"property {_TYPES[kind]} {name}" for name in names.split()]
    faces = np.empty(0 if triangles is None else len(triangles), [("corners", "u1"), ("vertices", "<i4", (3,))])
    if triangles is not None:
        faces["corners"], faces["vertices"] = 3, triangles
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        file.write(vertices.view(np.uint8).data)
        file.write(faces.view(np.uint8).data)
