"""Photos, folders, videos and cameras."""

from fruitjet.runtime.sources.base import Source
from fruitjet.runtime.sources.feed import Feed, FeedStatus
from fruitjet.runtime.sources.opening import open_source
from fruitjet.runtime.sources.options import CaptureOptions
from fruitjet.runtime.sources.picture_faults import PICTURE_FAULTS

__all__ = ["PICTURE_FAULTS", "CaptureOptions", "Feed", "FeedStatus", "Source", "open_source"]
