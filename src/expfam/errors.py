"""The errors and warnings that a fit can give."""


class DataError(ValueError):
    """The data cannot be fitted as given: a value outside the support, a bad shape or weight."""


class NoMLEError(ValueError):
    """The likelihood has no finite maximum."""


class TooLargeError(ValueError):
    """The work needs more memory than `max_memory` allows."""


class ConvergenceWarning(UserWarning):
    """A solver stopped at its iteration cap."""


class GroupWarning(UserWarning):
    """Some groups of a batch could not be fitted, and hold NaN."""
