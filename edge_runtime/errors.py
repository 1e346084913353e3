"""Errors that the user can fix. The command line prints them without a traceback."""


class DamsightError(Exception):
    """Base class of these errors. The message names the file, row or key, and says what to do."""


class SiteError(DamsightError):
    """The site file is invalid."""


class HistoryError(DamsightError):
    """A history file cannot be read, or contains too little data."""


class ModelError(DamsightError):
    """A model file is corrupt, does not match the site, or fails during inference."""
