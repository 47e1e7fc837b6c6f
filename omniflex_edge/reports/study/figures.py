"""A study's figures, as PNG."""

import base64
import io
import itertools
import warnings
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from omniflex_edge.studies.findings import NoiseSummary, SaliencyMap, Summary, VariantSummary
from omniflex_edge.studies.summary import groups
from omniflex_edge.support.files import escaped

_COLOURS = {"omnivig": "#1f66c1", "flexivit": "#c95a0c", "hybrid": "#108573"}
_MARKERS = {"omnivig": "o", "flexivit": "s", "hybrid": "D"}
_GREY = "#566170"


def accuracy(summaries: Sequence[Summary]) -> bytes:
    """Each reproduction's mean and deviation, above the paper's."""
    rows = groups(summaries, lambda summary: summary.dataset)
    figure = Figure((5.6, 0.9 + 0.3 * len(summaries) + 0.15 * len(rows)), layout="constrained")
    axes, y, ticks = figure.subplots(), 0.0, {}
    for row in rows:
        for summary in row:
            ours, theirs, colour = summary.accuracy, summary.published, _COLOURS[summary.model]
            assert theirs
            axes.errorbar(ours.mean, y - 0.16, xerr=ours.sd, fmt="o", color=colour, ms=5)
            spread = theirs.accuracy_sd
            axes.errorbar(
                theirs.accuracy, y + 0.16, xerr=spread, fmt="o", color=_GREY, mfc="w", ms=5
            )
            ticks[y] = f"{summary.dataset}, {summary.model}"
            y += 1
        y += 0.5
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(ylim=(y - 0.9, -0.6), xlabel="Test accuracy (%), mean ± deviation over seeds")
    keys = [
        Line2D([], [], color="k", marker="o", ms=5, label="measured"),
        Line2D([], [], color=_GREY, marker="o", ms=5, mfc="w", label="published"),
    ]
    figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False)
    _tidy(axes)
    return _png(figure)


def variants(rows: Sequence[VariantSummary]) -> bytes:
    """Accuracy against cycles, for those whose cycles are known."""
    figure = Figure((8.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for row, marker in zip(rows, itertools.cycle("osD^vP<>X")):
        if row.c and row.c.cost.cycles:
            point = row.c.cost.cycles / 1e6, row.accuracy.mean, row.accuracy.sd
            axes.errorbar(*point, fmt=marker, ms=6, label=_short(row.name, 48).replace("$", r"\$"))
    axes.set(xscale="log", xlabel="Millions of cycles, emulated", ylabel="Test accuracy (%)")
    axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    _tidy(axes)
    return _png(figure)


def noise(curves: Sequence[NoiseSummary]) -> bytes:
    """The paper's Figure 4: the float models, with its own curves dashed."""
    figure = Figure((5.6, 3.9), layout="constrained")
    axes = figure.subplots()
    for curve in curves:
        if curve.format != "float":
            continue
        mean, sd, colour = np.array(curve.mean), np.array(curve.sd), _COLOURS[curve.model]
        marker = _MARKERS[curve.model]
        axes.plot(curve.sigmas, mean, color=colour, marker=marker, ms=4, label=curve.model)
        axes.fill_between(curve.sigmas, mean - sd, mean + sd, color=colour, alpha=0.13, lw=0)
        if curve.published:
            axes.plot(curve.sigmas, np.array(curve.published, float), "--", color=colour, lw=1)
    if any(curve.published for curve in curves):
        axes.plot([], [], "--", color=_GREY, lw=1, label="published")
    return _noise_axes(figure, axes, "Float models")


def export_noise(curves: Sequence[NoiseSummary]) -> bytes:
    """The exports' means as marks on the float models' lines."""
    figure = Figure((5.6, 3.9), layout="constrained")
    axes = figure.subplots()
    for curve in curves:
        colour = _COLOURS[curve.model]
        if curve.format == "float":
            axes.plot(curve.sigmas, curve.mean, color=colour, lw=1, label=f"{curve.model}, float")
        else:
            mark = "o" if curve.format == "c" else "x"
            axes.plot(curve.sigmas, curve.mean, mark, color=colour, mfc="none")
    axes.plot([], [], "o", color=_GREY, mfc="none", label="C")
    axes.plot([], [], "x", color=_GREY, label="TFLite")
    return _noise_axes(figure, axes, "Integer exports")


def saliency(rows: Sequence[Sequence[SaliencyMap]]) -> bytes:
    """The paper's Figure 5. Each row is one picture, then each model's map of it."""
    columns = 1 + max(map(len, rows))
    figure = Figure((1.7 * columns + 0.6, 2.1 * len(rows)), layout="compressed")
    for row, panels in zip(rows, figure.subplots(len(rows), columns, squeeze=False), strict=True):
        picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(row[0].picture))))
        panels[0].imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        titles = [_short(PurePath(row[0].image).name).replace(": ", ":\n", 1)]
        for found, axes in zip(row, panels[1:], strict=False):
            drawn = axes.imshow(
                found.values, cmap="inferno", vmin=0, vmax=1, interpolation="gaussian"
            )
            titles.append(f"{found.model}\n{_short(found.label, 14)} (p = {found.probability:.2f})")
        for title, axes in zip(titles, panels, strict=False):
            axes.set_title(title, fontsize=9, parse_math=False)
        for axes in panels:
            axes.set_axis_off()
        figure.colorbar(drawn, ax=list(panels), shrink=0.7, pad=0.02, aspect=14, ticks=(0, 1))
    return _png(figure)


def _noise_axes(figure: Figure, axes: Axes, title: str) -> bytes:
    axes.set(xlabel="Deviation of the noise", ylabel="Test accuracy (%)", ylim=(0, 100))
    axes.set_title(title, loc="left", fontsize=11)
    axes.legend(frameon=False)
    _tidy(axes)
    return _png(figure)


def _short(text: str, most: int = 32) -> str:
    return escaped(text if len(text) <= most else f"{text[: most - 1]}…")


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ee")
    axes.set_axisbelow(True)


def _png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A class may be named in any script.
        figure.savefig(stream, format="png", dpi=150, metadata={"Software": None})
    return stream.getvalue()
