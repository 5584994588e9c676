"""What tokenlane raises. Each message says where, what was found and what to do."""


class TokenlaneError(Exception):
    """The base of every error that tokenlane raises."""


class ConfigError(TokenlaneError):
    """A setting is wrong, or does not suit the others."""


class DataError(TokenlaneError):
    """A file is damaged, or does not hold what was asked of it."""


class StorageError(TokenlaneError):
    """A file or folder cannot be reached, or changed while in use."""


class CheckpointError(TokenlaneError):
    """A checkpoint is damaged, or belongs to another run."""


class ResourceError(TokenlaneError, RuntimeError):
    """The process has reached a limit of the machine or the job. The data is not at fault."""


class OutOfMemoryError(ResourceError, MemoryError):
    """The process was refused memory."""


class InternalError(TokenlaneError, RuntimeError):
    """A bug in tokenlane."""


class TokenlaneWarning(UserWarning):
    """The result is right, but costs more than it should or may not be what was meant."""
