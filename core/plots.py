"""Figures in one style, drawn without a screen and without touching the settings of the user's own matplotlib."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb2", "#e07b1a", "#666666"
_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a column's name stays one.
    "font.size": 9, "axes.titlesize": 10, "axes.spines.top": False, "axes.spines.right": False,
    "legend.frameon": False, "figure.facecolor": "white",
}  # fmt: skip


@dataclass
class Sheet:
    figure: "Figure"
    panels: list["Axes"]
    picture: NDArray[Any]
    """Shaped (height, width, colour), once the sheet is drawn."""


@contextmanager
def sheet(title: str, panels: int, columns: int = 3, height: float = 3.2, left: float = 0.8) -> Iterator[Sheet]:
    """`height` is a row's and `left` the margin, in inches. Fitting margins to the text would double the time."""
    import matplotlib.style
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    columns = min(columns, panels)
    rows, width = -(-panels // columns), 11
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore", category=UserWarning):
        tall = rows * height + 0.5
        figure = Figure((width, tall), dpi=100)
        margins = {"left": left / width, "right": 0.95, "bottom": 0.55 / tall, "top": 1 - 0.7 / tall}
        grid = figure.add_gridspec(rows, columns, wspace=0.28, hspace=0.85 / (height - 0.85), **margins)
        figure.suptitle(title, x=0.01, y=1 - 0.1 / tall, ha="left", size=12, weight="bold")
        drawn = Sheet(figure, [figure.add_subplot(grid[panel]) for panel in range(panels)], np.empty(0))
        yield drawn
        canvas = FigureCanvasAgg(figure)
        canvas.draw()  # type: ignore[no-untyped-call]
        drawn.picture = np.array(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]


def short(name: str, most: int = 36) -> str:
    """A name that fits on an axis."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
