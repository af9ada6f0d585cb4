"""Has Argus, the daemon behind CSI cameras, restarted when it is stuck.

That takes root, so the service only leaves a file as a request. The installer's fruitjet-argus.path acts on it.
"""

import logging
import os
import re
from contextlib import closing
from pathlib import Path

from fruitjet.runtime.sources.capture_parent import GrabError, Pictures

# In failures in a row, which come 3 to 7 s apart. A restart interrupts every CSI camera, so it is not repeated soon.
_FIRST_RESTART, _RESTART_EVERY = 3, 40
_INCURABLE = r"No cameras available|Invalid camera device|Frame Rate specified is greater"

log = logging.getLogger(__name__)


class ArgusWatch:
    def __init__(self) -> None:
        self._failures = 0

    def watch(self, pictures: Pictures) -> Pictures:
        """Passes on one connection's pictures, and its failure."""
        try:
            with closing(pictures):
                for picture in pictures:
                    self._failures = 0
                    yield picture
        except GrabError as error:
            if not re.search(_INCURABLE, error.details):
                self._failures += 1
                if self._failures % _RESTART_EVERY == _FIRST_RESTART:
                    _request_restart()
            raise


def _request_restart() -> None:
    request = os.environ.get("FRUITJET_ARGUS_REQUEST")
    if not request:
        return
    try:
        Path(request).touch()
    except OSError as error:
        log.warning("Cannot ask for Argus to be restarted: %s: %s.", request, error.strerror)
    else:
        log.warning("Argus gives no pictures, so it is being restarted.")
