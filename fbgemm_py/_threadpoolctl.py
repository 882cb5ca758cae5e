"""Lets `threadpoolctl.threadpool_limits` limit our threads, where threadpoolctl is installed."""

import os

from . import __version__, _kernels, _runtime


def register() -> None:
    try:
        from threadpoolctl import LibController, register
    except ImportError:  # absent, or older than 3.2
        return

    class Controller(LibController):  # type: ignore[misc]
        user_api = "blas"  # code that limits the BLAS means to limit matrix products
        internal_api = "fbgemm_py"
        filename_prefixes = (os.path.basename(_kernels.__file__).lower(),)

        def get_num_threads(self) -> int:
            return _runtime.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            # A limit is meant for all libraries at once, so one that we can't follow is no error.
            _runtime.set_num_threads(min(max(num_threads, 1), _runtime.MOST_THREADS))

        def get_version(self) -> str:
            return __version__

    register(Controller)
