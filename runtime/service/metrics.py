"""The service's figures for Prometheus, in base units. A reading that cannot be had is left out."""

from typing import Any, Dict, Iterator, List, Optional

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from fruitjet.runtime.fieldlog.records import storable
from fruitjet.runtime.service.state import ServiceState
from fruitjet.runtime.sources import PICTURE_FAULTS

MEDIA_TYPE = "text/plain; version=0.0.4"

_HARDWARE = (  # name, help, where in the stats, factor to the base unit
    ("gpu_load_ratio", "GPU load", "gpu", "load_percent", 0.01),
    ("gpu_clock_hertz", "GPU clock", "gpu", "clock_mhz", 1e6),
    ("gpu_max_clock_hertz", "The highest GPU clock that the power mode allows", "gpu", "max_clock_mhz", 1e6),
    ("gpu_temperature_celsius", "GPU temperature", "gpu", "temperature_c", 1),
    ("cpu_load_ratio", "CPU load", "cpu", "load_percent", 0.01),
    ("cpu_temperature_celsius", "CPU temperature", "cpu", "temperature_c", 1),
    ("power_watts", "Power drawn", "power", "watts", 1),
    ("memory_used_bytes", "Memory in use on the machine", "memory", "used_mb", 2**20),
    ("disk_free_bytes", "Free space where the field log is kept", "disk", "free_mb", 2**20),
)
_PER_SOURCE = (
    (GaugeMetricFamily, "ready", "1 while results are fresh", lambda stats: stats["problem"] is None),
    (GaugeMetricFamily, "frames_per_second", "Recent rate of results", lambda stats: stats["fps"]),
    (GaugeMetricFamily, "frame_age_seconds", "Capture to result", lambda stats: _seconds(stats["frame_age_ms"])),
    (GaugeMetricFamily, "too_fast", "1 while the camera moves too fast to count", lambda stats: stats["too_fast"]),
    (CounterMetricFamily, "frames", "Frames detected on", lambda stats: stats["frames"]),
    (CounterMetricFamily, "dropped_frames", "Frames passed over for a newer one", lambda stats: stats["dropped"]),
    (CounterMetricFamily, "reconnects", "Times the camera came back", lambda stats: stats["source"]["reconnects"]),
)


class Metrics(Collector):
    def __init__(self, state: ServiceState) -> None:
        self._state = state
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        channels = self._state.pipeline.channels
        per_source = {str(index): self._state.stats(channel) for index, channel in enumerate(channels)}
        yield from _machine(per_source["0"])
        for kind, name, meaning, read in _PER_SOURCE:
            family = kind(f"fruitjet_{name}", meaning, labels=["source"])
            for source, stats in per_source.items():
                _add(family, [source], read(stats))
            yield family
        stages = GaugeMetricFamily("fruitjet_stage_seconds", "Recent mean time of a stage", labels=["source", "stage"])
        counted = GaugeMetricFamily(
            "fruitjet_counted_objects", "Objects counted in the open row", labels=["source", "class"]
        )
        faults = GaugeMetricFamily("fruitjet_picture_fault", "1 while the picture has it", labels=["source", "fault"])
        for (source, stats), channel in zip(per_source.items(), channels):
            for stage, milliseconds in stats["stages_ms"].items():
                _add(stages, [source, stage], _seconds(milliseconds))
            for name, count in self._state.counts([channel])["counts"].items():
                _add(counted, [source, name], count)
            for fault in PICTURE_FAULTS:
                _add(faults, [source, fault], stats["picture_fault"] == fault)
        yield from (stages, counted, faults)


def _machine(stats: Dict[str, Any]) -> Iterator[Metric]:
    yield InfoMetricFamily("fruitjet_build", "What is installed", {key: stats[key] for key in ("version", "board")})
    yield GaugeMetricFamily("fruitjet_log_ok", "1 while the field log has no problem", stats["log_problem"] is None)
    if stats["gps"]:
        yield GaugeMetricFamily("fruitjet_gps_fix", "1 while GPS has a fix", stats["gps"]["fix"])
    outputs = GaugeMetricFamily("fruitjet_output_ok", "1 while an output has no problem", labels=["output"])
    for name, problem in stats["outputs"].items():
        _add(outputs, [name], problem is None)
    yield outputs
    if stats["model"] is not None:
        engine = {key: storable(stats[key]) for key in ("model", "model_hash", "backend", "precision")}
        yield InfoMetricFamily("fruitjet_engine", "What is running", engine)
    for name, meaning, group, key, factor in _HARDWARE:
        if stats[group][key] is not None:
            yield GaugeMetricFamily(f"fruitjet_{name}", meaning, stats[group][key] * factor)


def _add(family: Any, labels: List[str], value: Optional[float]) -> None:
    if value is not None:
        family.add_metric(labels, value)


def _seconds(milliseconds: Optional[float]) -> Optional[float]:
    return None if milliseconds is None else milliseconds / 1e3
