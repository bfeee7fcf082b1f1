"""The ways in which a run fails through no fault of the program."""


class InputError(ValueError):
    """An input, calibration or setting is unusable. The message is one line that names it and the cause."""


class ContradictedPoses(InputError):
    """The given poses are not those of these images, so nothing that was mapped at them may be kept."""


class NoReconstruction(RuntimeError):
    """Sound input gave no map. The message says why and what to do."""
