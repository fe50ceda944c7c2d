"""Every error that a user can meet. Each message is one line."""


class Error(Exception):
    """The base of all edgesv errors, and the error for a bad argument."""


class AudioError(Error):
    """The audio cannot be read, or cannot be used with this model."""


class EnrollmentError(Error):
    """The enrolment was refused and nothing changed. `reason` says why, for programs.

    If one take is to blame, `take` is its index among those that were given, or in prompted mode its prompt.
    """

    def __init__(self, message: str, reason: str = "", take: int | str | None = None) -> None:
        super().__init__(message)
        self.reason, self.take = reason, take


class ExportError(Error):
    """The export is missing, damaged, of a newer format, unwritable, or does not suit this store."""


class ModelError(Error):
    """The model is missing, damaged or of a newer format."""


class StoreError(Error):
    """The store is missing, damaged, unwritable or not the one that was asked for."""


class DamageError(StoreError):
    """A part of the store has been altered. The message names it."""


class HeldError(StoreError):
    """Another process holds the store's lock."""


class UnknownPersonError(Error):
    """Nobody of that name is enrolled."""


def warn(error: Error) -> None:
    """For an error that does not stop the work, unless the caller asks to be told in another way."""
    import logging

    logging.getLogger("edgesv").warning("%s", error)
