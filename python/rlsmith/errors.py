"""What rlsmith raises."""


class Error(Exception):
    """The base of rlsmith's errors. By itself it means that work could not be finished, as on a full disk."""


class InputError(Error, ValueError):
    """An argument, setting or file cannot be used as given."""


class EnvError(Error):
    """The environment could not be built, or misbehaved. The message holds its traceback, if it raised."""
