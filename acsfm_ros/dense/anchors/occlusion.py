"""Where transferred surface must not go: in front of measured points, across openings, and into the sky."""

from dataclasses import replace

import cv2
import numpy as np

from ...records import DepthMap
from ..stereo.agreement import count_votes
from .evidence import LEAST_WEIGHT, Evidence
from .filling import BLANK_BELOW, PLANE_TOLERANCE, Surface, enlarge
from .segments import SKY_WHITE, Segments

WITNESSES, WITNESS_STRIDE = 8, 3
LEAST_OBJECTION = 0.3
"""The weight by which the views that see through a surface must outvote those that confirm it."""
SKY_WEIGHT = 0.25
"""A segment of the sky's colour is taken for sky unless its stereo has this mean weight."""
FAR_BEHIND, FULL_TRUST = 1.25, 0.9
FOOT_CELLS, OPENING_CELLS = 5, 5
"""How far below a blank surface its foot is looked for, and the least width of an opening."""


def unoccluding(surface: Surface, depth_map: DepthMap, evidence: Evidence, witnesses: list[DepthMap]) -> Surface:
    """Without the parts that the consensus contradicts, or that would hide stereo points from their cameras."""
    proposed, chosen = replace(depth_map, depth=surface.depth()), witnesses[::WITNESS_STRIDE][:WITNESSES]
    support, _, against = count_votes(proposed, chosen, PLANE_TOLERANCE * evidence.noise, 2)
    hides_nothing = enlarge(cv2.blur(against - support, (3, 3)) < LEAST_OBJECTION, depth_map.camera.size)
    return surface.where(hides_nothing & ~evidence.contradicts(surface.inverse, 0.5))


def openings(segments: Segments, evidence: Evidence, planes: Surface) -> np.ndarray:
    """On the evidence's grid: the columns of blank segments that would hang above points far behind their plane.

    A blank wall seen through a doorway has the door frame's depth along its sides, but not along the floor.
    """
    is_sharp = (evidence.trust > FULL_TRUST) & (evidence.weight > LEAST_WEIGHT)
    below = cv2.dilate(evidence.inverse * is_sharp, np.ones((FOOT_CELLS + 1, 1)), anchor=(0, 0))
    hangs = (below > 0) & (below * FAR_BEHIND < enlarge(planes.inverse, evidence.camera.size))
    hangs &= evidence.trust < BLANK_BELOW
    labels = segments.cells.reshape(hangs.shape)
    for row in range(len(hangs) - 2, -1, -1):
        hangs[row] |= hangs[row + 1] & (labels[row] == labels[row + 1])
    across = np.ones((1, OPENING_CELLS))
    wide = cv2.morphologyEx(cv2.morphologyEx(hangs.view(np.uint8), cv2.MORPH_CLOSE, across), cv2.MORPH_OPEN, across)
    return cv2.dilate(wide, across).view(bool)


def sky(segments: Segments, evidence: Evidence, image: np.ndarray) -> np.ndarray:
    """Of a BGR image's size: segments that have the sky's colour and little stereo, and all that is blown out."""
    support, area = segments.sums(np.array([(evidence.weight / evidence.trust).ravel(), np.ones(evidence.weight.size)]))
    unmeasured = (segments.could_be_sky() & (support < SKY_WEIGHT * area))[segments.labels]
    blown_out = cv2.dilate(cv2.inRange(image, (SKY_WHITE,) * 3, (255,) * 3), np.ones((3, 3))) > 0
    return enlarge(unmeasured, (image.shape[1], image.shape[0])) | blown_out
