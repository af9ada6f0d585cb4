"""The accuracy report: its table, its charts and its page."""

from datetime import date
from typing import Dict, Optional, Sequence

import numpy as np

from fruitjet.core.table import MISSING, Table
from fruitjet.evaluation.accuracy import Accuracy
from fruitjet.evaluation.metrics import FIGURE_TITLES, RECALL_LEVELS, SIZES, ClassScores
from fruitjet.evaluation.mistakes import confusion_matrix
from fruitjet.evaluation.report.confusion import confusion_chart, summarise
from fruitjet.evaluation.report.lines import COLOURS, Axis, Line, Points, line_chart
from fruitjet.evaluation.report.page import chart_html, list_items, render_page, table_html
from fruitjet.evaluation.report.photos import PHOTOS_SHOWN, worst_photos

DETAILS_NOTE = (
    "AP by size is mAP50-95 for objects under 32, from 32 to 96, and over 96 pixels of the photo. "
    "Count error is the objects detected minus those labelled, per photo."
)
_DETAILS = (  # each title, with the figure's name and format
    *((f"AP {size}", f"ap_{size}", ".3f") for size in SIZES),
    ("Count MAE", "count_mae", ".2f"),
    ("Count RMSE", "count_rmse", ".2f"),
    ("Count bias", "count_bias", "+.2f"),
)


def accuracy_table(accuracy: Accuracy) -> Table:
    scores = [("all", accuracy.labels, accuracy.overall), *(each[:3] for each in accuracy.per_class)]
    rows = [
        [name, str(labels), *(f"{value:.3f}" for value in figures)]
        + [_figure(details[key], style) for _, key, style in _DETAILS]
        for (name, labels, figures), details in zip(scores, accuracy.details)
    ]
    return Table(["Class", "Labels", *FIGURE_TITLES, *(title for title, _, _ in _DETAILS)], rows)


def accuracy_charts(accuracy: Accuracy) -> Dict[str, str]:
    """SVG documents, by name."""
    names = accuracy.dataset.names
    return {
        "precision-recall": _precision_recall_chart(accuracy.per_class),
        "confusion": confusion_chart(summarise(confusion_matrix(accuracy.outcomes, len(names)), names)),
    }


def render_report(accuracy: Accuracy, title: str, setting: str) -> str:
    """`title` names the model and the data; `setting` says how the model was run."""
    outcomes, figures = accuracy.outcomes, zip(FIGURE_TITLES, accuracy.overall)
    curves, confusion = (chart_html(*chart) for chart in accuracy_charts(accuracy).items())
    with_mistakes = sum(outcome.mistakes > 0 for outcome in outcomes)
    shown = f" The worst {PHOTOS_SHOWN} are shown, and --json lists them all." if with_mistakes > PHOTOS_SHOWN else ""
    return render_page(
        "accuracy.html",
        f"Accuracy of {title}",
        f"{setting}\nMeasured on {date.today()}.",
        figures="".join(f"<div><dt>{name}</dt><dd>{value:.3f}</dd></div>" for name, value in figures),
        confidence=f"{accuracy.confidence:g}",
        detection_limit=accuracy.detection_limit,
        notes=list_items(accuracy.notes),
        details_note=DETAILS_NOTE,
        classes=table_html("accuracy", accuracy_table(accuracy)),
        curves=curves,
        confusion=confusion,
        with_mistakes=f"<b>{with_mistakes} of {len(outcomes)}</b> photos have mistakes.{shown}",
        hits=sum(len(outcome.hits) for outcome in outcomes),
        misses=sum(len(outcome.misses) for outcome in outcomes),
        false_alarms=sum(len(outcome.false_alarms) for outcome in outcomes),
        photos=worst_photos(accuracy),
    )


def _figure(value: Optional[float], style: str) -> str:
    return MISSING if value is None else format(value, style)


def _precision_recall_chart(per_class: Sequence[ClassScores]) -> str:
    """The mean, and a curve for every class. Those with the most labels have a colour and a name."""
    commonest = sorted(per_class, key=lambda scores: -scores.labels)
    named = [(scores.name, scores.curve, colour) for scores, colour in zip(commonest, COLOURS)]
    if len(per_class) > 1:
        mean = np.mean([scores.curve for scores in per_class], axis=0)
        named.insert(0, (f"mean of all {len(per_class)} classes", mean, "currentColor"))
    lines = [Line(name, f"{curve.mean():.3f}", colour, [*zip(RECALL_LEVELS, curve)]) for name, curve, colour in named]
    rest = commonest[len(COLOURS) :]
    if rest:
        points: Points = [point for scores in rest for point in (*zip(RECALL_LEVELS, scores.curve), (0, None))]
        lines.append(Line(f"the other {len(rest)}, which have fewer labels", "", "#aaa", points, width=0.6))
    return line_chart(lines, Axis("Recall", 1), Axis("Precision", 1))
