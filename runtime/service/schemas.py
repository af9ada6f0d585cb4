"""What the API takes and gives, for OpenAPI. Written to suit both pydantic 1, which the Nano has, and 2."""

from typing import Any, Dict, List, Optional, Union

from pydantic import BaseModel, Field, StrictFloat, StrictInt, StrictStr


class Status(BaseModel):
    status: str


class Detection(BaseModel):
    box: List[float] = Field(description="Left, top, right and bottom, in the source's pixels")
    score: float
    class_id: int
    label: str
    track_id: Optional[int] = None


class FrameResult(BaseModel):
    source: str
    frame: int
    width: int
    height: int
    captured_at: float = Field(description="Unix time, by the board's clock")
    offset: Optional[float] = Field(None, description="Seconds into a video file")
    detections: List[Detection]
    too_fast: Optional[bool] = Field(None, description="Whether the camera moves too fast to count reliably")


class Stages(BaseModel):
    preprocess: Optional[float]
    inference: Optional[float]
    postprocess: Optional[float]
    tracking: Optional[float]


class SourceStats(BaseModel):
    name: str
    kind: str
    fps: Optional[float]
    reconnects: int
    counted: bool = Field(description="False for photos")


class Gpu(BaseModel):
    load_percent: Optional[float]
    clock_mhz: Optional[float]
    max_clock_mhz: Optional[float]
    temperature_c: Optional[float]


class Cpu(BaseModel):
    load_percent: Optional[float]
    temperature_c: Optional[float]


class Power(BaseModel):
    watts: Optional[float]
    mode: Optional[str]


class Memory(BaseModel):
    used_mb: Optional[float]
    total_mb: Optional[float]


class Disk(BaseModel):
    free_mb: Optional[float] = Field(description="Where the field log is kept")


class Gps(BaseModel):
    fix: bool
    latitude: Optional[float]
    longitude: Optional[float]
    problem: Optional[str]


class OpenRow(BaseModel):
    id: int
    name: str
    started: str
    total: int


class Stats(BaseModel):
    """A reading that cannot be had is null."""

    board: str
    version: str
    fps: float
    frames: int
    dropped: int
    frame_age_ms: Optional[float]
    stages_ms: Stages
    source: SourceStats
    sources: List[str]
    row: Optional[OpenRow]
    model: Optional[str]
    model_hash: Optional[str] = Field(description="The first 20 digits of the SHA-256 of the ONNX file that runs")
    model_error: Optional[str] = Field(description="Why the last attempt to start the model failed")
    loading: Optional[str] = Field(description="The model that is being loaded")
    tile: Optional[int]
    backend: Optional[str]
    device: Optional[str]
    precision: Optional[str]
    shape: Optional[List[int]]
    letterbox: Optional[str]
    fallbacks: List[str]
    gpu: Gpu
    cpu: Cpu
    power: Power
    memory: Memory
    disk: Disk
    gps: Optional[Gps]
    viewers: int
    pictures_encoded: int
    problem: Optional[str] = Field(description="Why this source has no fresh result")
    picture_fault: Optional[str] = Field(description="black, blurred or frozen")
    picture_problem: Optional[str]
    too_fast: bool = Field(description="Whether the camera moves too fast to count reliably")
    log_problem: Optional[str]
    recording: bool
    recording_problem: Optional[str]
    outputs: Dict[str, Optional[str]] = Field(description="Each output that is on, with its problem or null")
    warnings: List[str] = Field(description="Everything that is wrong but does not stop detection")
    advice: List[str] = Field(description="Why the rate is low")


class Settings(BaseModel):
    conf: float
    iou: float
    classes: List[str] = Field(description="The classes that are shown and added to the total")
    model: str
    names: List[str] = Field(description="The name of each class id")
    colours: List[str]
    models: List[str]
    loading: Optional[str] = Field(description="The model that is being loaded")


class SettingsChange(BaseModel, extra="forbid"):
    """A field that is null or left out stays as it is."""

    conf: Union[StrictFloat, StrictInt, None] = Field(None, description="From 0 to 1")
    iou: Union[StrictFloat, StrictInt, None] = Field(None, description="From 0 to 1")
    classes: Optional[List[Union[StrictInt, StrictStr]]] = Field(None, description="Names or ids")
    show: Optional[List[Union[StrictInt, StrictStr]]] = Field(None, description="Classes to add to those shown")
    hide: Optional[List[Union[StrictInt, StrictStr]]] = Field(None, description="Classes to take from those shown")
    model: Optional[StrictStr] = None


class Counts(BaseModel):
    counts: Dict[str, int] = Field(description="Of every class, shown or not")
    total: int = Field(description="Of the classes that are shown")


class Row(Counts):
    id: int
    name: str
    board: str
    source: str
    source_id: int
    started: str
    ended: Optional[str] = Field(description="Null while the row is open")
    hidden: List[str] = Field(description="The classes that the total leaves out")
    model: Optional[str] = Field(description="The model's hash")
    model_name: Optional[str]
    settings: List[Dict[str, Any]] = Field(description="All of them at the start, then each change")


class NextRow(BaseModel, extra="forbid"):
    name: Optional[StrictStr] = Field(None, description="Row 1, Row 2 and so on, if it is left out")


class RowChange(BaseModel, extra="forbid"):
    name: StrictStr
