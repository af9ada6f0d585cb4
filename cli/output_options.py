"""The options for recording, MQTT, collecting and drawing, which `detect` and `serve` share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, Optional

import click

from fruitjet.cli.options import LocalPath, choice, together

if TYPE_CHECKING:
    from fruitjet.runtime.outputs.options import OutputOptions


class _Range(click.FloatRange):
    def convert(self, value: Any, param: Optional[click.Parameter], ctx: Optional[click.Context]) -> float:
        number = super().convert(value, param, ctx)
        if math.isnan(number):  # it passes every range check
            self.fail("give a number.", param, ctx)
        return number


_FOLDER = LocalPath(file_okay=False)
_GIGABYTES = _Range(0.004, 1e6)

output_options = together(
    click.option("--record", type=_FOLDER, help="Keep detections and video in this folder, a minute to a file."),
    click.option("--record-cap", type=_GIGABYTES, default=2.0, help="The most that --record keeps, in GB."),
    click.option("--mqtt", metavar="ADDRESS", help="Publish to mqtt://USER:PASSWORD@HOST/PREFIX, or mqtts:// for TLS."),
    click.option(
        "--mqtt-ca",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="The certificate that signed the broker's.  [default: the system's]",
    ),
    click.option("--collect", type=_FOLDER, help="Save frames for labelling in this folder, as a YOLO data set."),
    click.option(
        "--collect-cap", type=_GIGABYTES, help="The most that --collect saves, in GB.  [default: 1; none for photos]"
    ),
    click.option(
        "--collect-every",
        type=_Range(0, 1e6),
        default=10.0,
        help="The fewest seconds between frames that --collect saves from one source.",
    ),
    click.option(
        "--labels",
        type=choice("auto", "all", "none"),
        default="auto",
        help="Which boxes get a label. auto leaves out labels that would hide the picture.",
    ),
    click.option("--hide-scores", is_flag=True, help="Leave scores out of the labels."),
    click.option(
        "--line-width",
        type=click.IntRange(1, 100),
        help="The width of a box's line, in pixels.  [default: suits the picture]",
    ),
)


def take_output_options(keywords: Dict[str, Any]) -> "OutputOptions":
    """Removes the values of `output_options` from a command's keywords."""
    from dataclasses import fields

    from fruitjet.runtime.drawing import Style
    from fruitjet.runtime.outputs.options import OutputOptions

    keywords["style"] = Style(keywords.pop("labels"), not keywords.pop("hide_scores"), keywords.pop("line_width"))
    return OutputOptions(**{field.name: keywords.pop(field.name) for field in fields(OutputOptions)})
