from fruitjet.core.processes import run_in_child as run_apart  # noqa: F401
