"""The exceptions for bad data."""


class Error(Exception):
    """Data cannot be read or decoded, or a device has failed. The message says what to do next.

    Attributes:
        shard: The path of the shard at fault, if there is one.
        key: The key of the sample at fault, if there is one.
        field: The field at fault, if there is one.
    """

    __module__ = "tarfeed"

    def __init__(
        self, message: str, shard: str | None = None, key: str | None = None, field: str | None = None
    ) -> None:
        super().__init__(message)
        self.shard = shard
        self.key = key
        self.field = field


class NotFoundError(Error, FileNotFoundError):
    """A source names nothing that exists."""
