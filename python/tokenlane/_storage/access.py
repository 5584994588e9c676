"""The way to a loader's files."""

import atexit
from collections.abc import Mapping

from tokenlane import _core
from tokenlane._config.paths import PathName, check_cache_dir, is_remote
from tokenlane._storage.options import check_storage_options
from tokenlane._stream.feed import close_all_feeds


class Access:
    """A storage, which starts S3 only once a path needs it, and the folder of the index cache."""

    def __init__(
        self, cache_dir: PathName | None, storage_options: Mapping[str, object] | None
    ) -> None:
        self.cache_dir = check_cache_dir(cache_dir)
        self.storage = _core.Storage()
        self._options = check_storage_options(storage_options)

    def reach(self, path: str) -> None:
        """Make the storage ready for `path`."""
        if is_remote(path):
            self.storage.open_s3(self._options)


@atexit.register
def _shut_down() -> None:
    """Threads, then clients, then the SDK: left to C++'s destructors, that crashes beside torch."""
    close_all_feeds()
    _core.shut_down_s3()
