"""Fill a self-contained HTML page from its template, which escapes every value."""

import base64
from importlib.resources import files
from io import BytesIO
from typing import Any

from jinja2 import Environment, StrictUndefined

from leadline.data.schema import Array


def render(template: str, **values: Any) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"inert": _inert, "data_url": _data_url, "whole": "{:,.0f}".format}
    return environment.from_string((files("leadline.reports") / template).read_text("utf-8")).render(values)


def _inert(cell: str) -> str:
    """Pasted into a spreadsheet, a cell must not become a formula. A zero-width space sees to that."""
    is_number = not cell.lstrip("-+").strip("0123456789.,e+- ±(to)")
    return "\u200b" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number else cell


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def as_png(picture: Array) -> bytes:
    from matplotlib.image import imsave

    imsave(file := BytesIO(), picture, format="png")
    return file.getvalue()
