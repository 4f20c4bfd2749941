"""The pieces of a self-contained HTML page. Every string that is not already `Html` is escaped on its way in."""

import base64
import html
from collections.abc import Iterable, Sequence
from io import BytesIO

from leadline.data.schema import Array

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white; max-width: 1100px; margin: 2em auto; }
h2 { border-bottom: 1px solid #ccc; margin-top: 2em; }
img { max-width: 100%; }
figure { margin: 1.5em 0; }
figcaption { color: #555; }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25em 0.8em; text-align: left; border-bottom: 1px solid #e4e4e4; vertical-align: top; }
h1, h2, p, td { overflow-wrap: break-word; }
"""


class Html(str):
    """Markup that was made here."""


def element(tag: str, *children: str) -> Html:
    inner = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    return Html(f"<{tag}>{inner}</{tag}>\n")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    body = (element("tr", *(element("td", _inert(cell)) for cell in row)) for row in rows)
    return element("table", element("tr", *(element("th", heading) for heading in headings)), *body)


def _inert(cell: str) -> str:
    """Pasted into a spreadsheet, a cell must not become a formula. A zero-width space sees to that."""
    is_number = not cell.lstrip("-+").strip("0123456789.,e+- ±(to)")
    return "\u200b" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number else cell


def image(png: bytes, caption: str) -> Html:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return element("figure", Html(f'<img src="{source}" alt="{html.escape(caption)}">'), element("figcaption", caption))


def as_png(picture: Array) -> bytes:
    from matplotlib.image import imsave

    imsave(file := BytesIO(), picture, format="png")
    return file.getvalue()


def page(title: str, parts: Iterable[Html]) -> str:
    """Its policy lets nothing run and nothing be fetched."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    meta = Html(f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">')
    head = element("head", meta, element("title", title), element("style", Html(_STYLE)))
    return f'<!doctype html>\n<html lang="en">{head}{element("body", element("h1", title), *parts)}</html>\n'
