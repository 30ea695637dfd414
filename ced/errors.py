"""Faults that the user can mend. Each message is one line that names the cause."""


class CedError(Exception):
    """The base of every error that ced raises on purpose."""


class AudioError(CedError, ValueError):
    """Audio that cannot be read or used."""


class SettingsError(CedError, ValueError):
    """A setting that is unknown or out of range."""


class ModelError(CedError):
    """A checkpoint, adapter or device that cannot be loaded."""


class StreamClosedError(CedError, RuntimeError):
    """Input given to a stream that has finished, or that a fault has broken."""
