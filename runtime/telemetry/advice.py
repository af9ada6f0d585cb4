"""Says why the frame rate is low, and what to do about it."""

from typing import List, Optional

from fruitjet.engines.base import EngineInfo
from fruitjet.runtime.telemetry.readings import Readings

_HOT_C = 90  # a few degrees short of where a chip slows itself
_BUSY_PERCENT = 50  # below this, a low clock is the GPU resting
_HELD_DOWN = 0.75  # of the highest clock
_KEEPING_UP = 0.9  # of the source's rate
_SMOOTH_FPS = 14  # just under the 15 that many cameras give


def explain_rate(
    readings: Readings, engine: EngineInfo, fps: Optional[float], source_fps: Optional[float]
) -> List[str]:
    """Each reason with its remedy. A command stands in a sentence of its own, which the page leaves out."""
    reasons = [*engine.fallbacks, *_heat(readings)]  # worth knowing even while the rate holds
    if fps and source_fps and fps >= _KEEPING_UP * source_fps:
        if source_fps < _SMOOTH_FPS:
            reasons.append(
                f"The camera or video itself gives only {source_fps:.3g} frames a second. "
                "For a camera, add light. A smaller --camera-size or a higher --camera-fps may also help."
            )
        return reasons
    reasons += _power_mode(readings)
    if engine.on_gpu and not _heat(readings):  # a hot GPU's clock is low for that reason
        reasons += _clock(readings)
    if not reasons and fps and source_fps and fps < _SMOOTH_FPS:
        reasons.append(
            f"Detection on this {engine.processor} handles {fps:.3g} of {source_fps:.3g} frames a second. "
            "Use a smaller model. A smaller --size also helps."
        )
    return reasons


def _heat(readings: Readings) -> List[str]:
    celsius, part = max((readings.gpu_temperature_c or 0, "GPU"), (readings.cpu_temperature_c or 0, "CPU"))
    if celsius < _HOT_C:
        return []
    return [f"The {part} is at {celsius:.0f} \u00b0C, and slows down when this hot. Shade it and run a fan."]


def _power_mode(readings: Readings) -> List[str]:
    if readings.faster_power_mode_id is None:
        return []
    return [
        f"Power mode {readings.power_mode} limits the board's speed. "
        f"If the power supply allows, run: sudo nvpmodel -m {readings.faster_power_mode_id}"
    ]


def _clock(readings: Readings) -> List[str]:
    load, clock, highest = readings.gpu_load_percent, readings.gpu_clock_mhz, readings.gpu_max_clock_mhz
    if not (load and clock and highest) or load < _BUSY_PERCENT or clock >= _HELD_DOWN * highest:
        return []
    return [
        f"The GPU is busy, yet runs at {clock:.0f} of {highest:.0f} MHz. "
        "Check the power supply. On a Jetson, run: sudo jetson_clocks"
    ]
