"""Three-vectors as tuples, 3x3 matrices as tuples of rows, and how a model lies in memory."""

import math

from ...jit import inline
from .memory import Pointer

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]

# A model is a 3x3 matrix by rows, a translation, a factor on the focal length, and the 3x3 matrix and offset that
# residuals apply to a source. Solvers fill in what comes before OPERATOR.
TRANSLATION, FOCAL, OPERATOR, OFFSET, MODEL_SIZE = 9, 12, 13, 22, 25
ZERO = (0.0, 0.0, 0.0)


@inline
def load(values: Pointer, at: int) -> Vector:
    return values[at], values[at + 1], values[at + 2]


@inline
def store(values: Pointer, at: int, a: Vector) -> None:
    values[at], values[at + 1], values[at + 2] = a


@inline
def load_matrix(values: Pointer, at: int) -> Matrix:
    return load(values, at), load(values, at + 3), load(values, at + 6)


@inline
def store_model(models: Pointer, index: int, matrix: Matrix, translation: Vector, focal: float) -> None:
    at = index * MODEL_SIZE
    store(models, at, matrix[0])
    store(models, at + 3, matrix[1])
    store(models, at + 6, matrix[2])
    store(models, at + TRANSLATION, translation)
    models[at + FOCAL] = focal


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def scaled(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def plus(a: Vector, factor: float, b: Vector) -> Vector:
    """a + factor b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def unit(a: Vector) -> Vector:
    return scaled(a, 1 / math.sqrt(dot(a, a)))


@inline
def apply(m: Matrix, a: Vector) -> Vector:
    """M a."""
    return dot(m[0], a), dot(m[1], a), dot(m[2], a)


@inline
def mix(a: Vector, m: Matrix) -> Vector:
    """a' M: the rows of M, weighted by a."""
    return plus(plus(scaled(m[0], a[0]), a[1], m[1]), a[2], m[2])


@inline
def transposed(m: Matrix) -> Matrix:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inline
def product(a: Matrix, b: Matrix) -> Matrix:
    return mix(a[0], b), mix(a[1], b), mix(a[2], b)


@inline
def matrix_plus(a: Matrix, factor: float, b: Matrix) -> Matrix:
    return plus(a[0], factor, b[0]), plus(a[1], factor, b[1]), plus(a[2], factor, b[2])


@inline
def inner(a: Matrix, b: Matrix) -> float:
    """The sum of the entries' products."""
    return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2])


@inline
def cofactors(m: Matrix) -> Matrix:
    return cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])


@inline
def skew(a: Vector) -> Matrix:
    """[a], such that [a] b = a x b."""
    return (0.0, -a[2], a[1]), (a[2], 0.0, -a[0]), (-a[1], a[0], 0.0)


@inline
def longest(m: Matrix) -> Vector:
    """The row of greatest length."""
    row = m[0] if dot(m[0], m[0]) > dot(m[1], m[1]) else m[1]
    return row if dot(row, row) > dot(m[2], m[2]) else m[2]


@inline
def frame_of(a: Vector, b: Vector) -> Matrix:
    """The rotation whose first row lies along a, and whose second lies in the plane of a and b."""
    x, z = unit(a), unit(cross(a, b))
    return x, cross(z, x), z
