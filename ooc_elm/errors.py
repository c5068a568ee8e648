"""The errors that a user can cause or mend. Each message gives place, cause and remedy."""


class OocElmError(Exception):
    """Base of every error that the command line prints as one message."""


class OptionError(OocElmError, ValueError):
    """An option has a value that cannot be used."""


class DataError(OocElmError, ValueError):
    """Rows, or the file that holds them, cannot be read or learned."""


class ModelError(OocElmError, ValueError):
    """A model or checkpoint cannot be read, or cannot do what was asked."""


class BudgetError(OocElmError, MemoryError):
    """The job does not fit the memory budget."""


class OutputError(OocElmError, OSError):
    """An output cannot be written."""


class WorkerError(OocElmError, RuntimeError):
    """Worker processes keep dying, or a cluster cannot be reached."""


class OocElmWarning(UserWarning):
    """A result was produced, but may not be what the caller meant."""
