"""A symmetric matrix of 6x6 blocks that stores each row from its first non-zero block to the diagonal.

Cholesky's factor fills only that envelope. A video's cameras form a band, and a loop lengthens only its own rows.
"""

import math

import numpy as np

from ..jit import F64x1, I64x1, helper, inline

U = np.uint64  # an unsigned index is never wrapped around, so that loops over it vectorise


@helper
def row_origins(first: I64x1) -> np.ndarray:
    """Entry (r, c) lies at origins[r] + c, given each block row's first block. The last origin is the size."""
    origins = np.empty(6 * len(first) + 1, np.int64)
    size = 0
    for row in range(6 * len(first)):
        origins[row] = size - 6 * first[row // 6]
        size += 6 * (row // 6 - first[row // 6] + 1)
    origins[-1] = size
    return origins


@inline
def _dot(a: F64x1, i: int, b: F64x1, j: int, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += a[U(i + k)] * b[U(j + k)]
    return total


@helper
def solve(matrix: F64x1, origins: I64x1, first: I64x1, x: F64x1) -> bool:
    """Overwrite the matrix with its factor and the right-hand side with the solution, if it is positive definite."""
    for block in range(len(first)):
        start, top = 6 * first[block], 6 * block
        base, stride = origins[top], origins[top + 1] - origins[top]
        for column in range(start, top):  # six rows at once share each load of the column's row
            begin, other = max(start, 6 * first[column // 6]), origins[column]
            s0 = s1 = s2 = s3 = s4 = s5 = 0.0
            for k in range(begin, column):
                value = matrix[U(other + k)]
                s0 += value * matrix[U(base + k)]
                s1 += value * matrix[U(base + stride + k)]
                s2 += value * matrix[U(base + 2 * stride + k)]
                s3 += value * matrix[U(base + 3 * stride + k)]
                s4 += value * matrix[U(base + 4 * stride + k)]
                s5 += value * matrix[U(base + 5 * stride + k)]
            pivot, sums = 1 / matrix[other + column], (s0, s1, s2, s3, s4, s5)
            for r in range(6):
                at = U(base + r * stride + column)
                matrix[at] = (matrix[at] - sums[r]) * pivot
        for row in range(top, top + 6):
            here = origins[row]
            for column in range(top, row + 1):
                other = origins[column]
                rest = matrix[here + column] - _dot(matrix, here + start, matrix, other + start, column - start)
                if column == row and not rest > 0:
                    return False
                matrix[here + column] = rest / matrix[other + column] if column < row else math.sqrt(rest)
            x[row] = (x[row] - _dot(matrix, here + start, x, start, row - start)) / matrix[here + row]
    back_substitute(matrix, origins, first, x)
    return True


@helper
def back_substitute(factor: F64x1, origins: I64x1, first: I64x1, x: F64x1) -> None:
    """Overwrite x with L^-T x, for the factor L that `solve` leaves."""
    for row in range(len(x) - 1, -1, -1):
        x[row] /= factor[origins[row] + row]
        for column in range(6 * first[row // 6], row):
            x[column] -= factor[origins[row] + column] * x[row]
