"""What every other folder shares: results, the model card, letterbox geometry, NMS and image reading."""

import os

# ONNX Runtime's official builds report usage to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# OpenCV's idle threads otherwise spin for about a millisecond after each call. It reads this as it loads.
os.environ.setdefault("OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER", "0")
