"""Exceptions and warnings. The names that TensorFlow also has mean the same here."""


class OpError(Exception):
    """The base of every error that numtensor raises about data."""

    @property
    def message(self) -> str:
        """The text of the error."""
        return str(self)


class InvalidArgumentError(OpError, ValueError):
    """A value or a shape is not acceptable."""


class DTypeError(InvalidArgumentError, TypeError):
    """Values are of the wrong type, or would change if converted to the type asked for."""


class OutOfRangeError(OpError):
    """An iterator or a closed queue was read past its end."""


class CancelledError(OpError):
    """A queue was closed before it took an element."""


class NotFoundError(OpError, FileNotFoundError):
    """A file does not exist."""


class ResourceExhaustedError(OpError, MemoryError):
    """A result would not fit in memory."""


class DataLossError(OpError):
    """A file is cut or damaged."""


class FailedPreconditionError(OpError, RuntimeError, ValueError):
    """Something has to be done first, such as fitting a layer."""


class PlacementError(InvalidArgumentError):
    """An op's inputs are on different devices."""


class UnimplementedError(OpError, NotImplementedError):
    """An op does not run on the device that its input is on."""


class InternalError(OpError, RuntimeError):
    """A device's driver failed."""


class VocabularyWarning(UserWarning):
    """A vocabulary matched none of the many values that it was given."""


def prefixed(error: InvalidArgumentError, subject: str) -> InvalidArgumentError:
    """The same error, saying what it is about."""
    return type(error)(f"{subject}: {error}")
