import re
import runpy
from html import unescape
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import leadline
from leadline.evaluation.statistics import bootstrapped, interquartile_mean
from leadline.jobs import monitors
from tests.helpers import ORACLE, TINY, TINY_ENSEMBLE, events, slider_arrays

HOSTILE = ["<script>alert(1)</script> $x^$", '=HYPERLINK("x")']


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append((self.tags[-1:], text))


def test_summaries_over_seeds_on_values_worked_by_hand():
    assert interquartile_mean(np.array([0, 1, 3, 100])) == 2
    assert bootstrapped([0, 1] * 50) == pytest.approx([0.5, 0.5 - 1.645 * 0.05, 0.5 + 1.645 * 0.05], abs=0.011)


def test_one_page_holds_the_figures_and_the_comparison_and_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.setattr(monitors, "DRAWING_SHARE", 1e9)
    data = leadline.Dataset(**slider_arrays(), observation_names=HOSTILE)
    data.source = {"path": "<iframe>.csv", "options": {}}
    model = leadline.train_dynamics(data, tmp_path / "model", steps=100, **ORACLE | TINY_ENSEMBLE | {"figures": True})
    options = ORACLE | TINY | {"env": "Slider-v0", "seeds": 2, "steps": 400}
    morel = leadline.train("morel", data, tmp_path / "@SUM(1) & co", model, rollout_rows=500, **options)
    clone = leadline.train("bc", data, tmp_path / "=1+1", **options)
    assert len(events(model.path / "events" / "held-out").Tags()["images"]) == 4

    page = Page(leadline.report(morel, clone, out=tmp_path / "report.html"))
    assert len(page.sources) == 4 + 1 + 2 and all(each.startswith("data:image/png;base64,") for each in page.sources)
    assert not {"script", "iframe"} & set(page.tags)
    cells = [text for tags, text in page.texts if tags == ["td"]]
    assert {HOSTILE[0], "\u200b" + HOSTILE[1], "\u200b=1+1: bc", "\u200b@SUM(1) & co: morel"} <= set(cells)
    assert not any(re.match(r"[=+@]|-\D", cell) for cell in cells)
    assert any(cell.startswith(f"{np.mean([each['return'] for each in clone.members]):.4g} (") for cell in cells)
    with pytest.raises(leadline.InputError, match="never overwritten"):
        leadline.report(morel, out=tmp_path / "report.html")


@pytest.mark.parametrize("name", [*HOSTILE, "-1+1", "a|b"])
def test_a_datasets_name_stays_text_in_the_table_of_scores(name):
    written = runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "scores.py")["as_text"](name)
    assert not set(written) & set("<>|$") and unescape(written).lstrip("\u200b") == name
    assert not unescape(written).startswith(("=", "-"))
