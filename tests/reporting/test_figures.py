import re
from itertools import product

import numpy as np
import pytest

from seqexp.metrics.calibration import Calibration
from seqexp.reporting.figures import band, line_style
from seqexp.reporting.reliability import OverSeeds
from seqexp.reporting.report import write_report
from tests.reporting.test_report import Page


def one_figure(run):
    """Without learning curves, which would be six more."""
    run.metrics.write_text("")


LOSSES = {"by_position": [{"first": n, "last": n, "loss": 1 / n} for n in (1, 2)]}


def test_a_band_ends_where_the_first_run_stops():
    short, long = np.array([[0, 4], [2, 0.0]]), np.array([[0, 8], [1, 6], [3, 2], [9, 1.0]])
    x, mean, low, high, loose = band([short, long])
    assert [own.tolist() for own in (x, mean, low, high)] == [
        [0, 1, 2],
        [6, 4, 2],
        [4, 2, 0],
        [8, 6, 4],
    ]
    assert [own.tolist() for own in loose] == [[[2, 4], [3, 2], [9, 1]]]


def test_runs_with_one_point_each_give_one_point():
    *parts, loose = band([np.array([[30, 1.0]]), np.array([[32, 3.0]])])
    assert ([own.tolist() for own in parts], loose) == ([[31], [2], [1], [3]], [])


def test_many_arms_differ_without_their_colours():
    assert len({(own["ls"], own["marker"]) for own in map(line_style, range(21))}) == 21


def test_a_calibration_bin_has_the_mean_and_the_range_of_its_seeds():
    probs = np.repeat([0.2, 0.8], 20)
    seeds = [Calibration(probs, np.arange(40) >= first, "yes") for first in (10, 30)]
    expected = [[0.2, 0.8], [0.25, 0.75], [0, 0.5], [0.5, 1]]
    np.testing.assert_allclose(OverSeeds.together(seeds).bins(), expected)


def test_a_figure_is_linked_as_pdf_and_png_and_repeats_byte_for_byte(write_run, tmp_path, caplog):
    one_figure(write_run(result=LOSSES))
    caplog.set_level("INFO")
    files = []
    for out in ("report", "again"):
        write_report(tmp_path, out=tmp_path / out)
        files.append({path.name: path.read_bytes() for path in (tmp_path / out).iterdir()})
    assert files[0] == files[1] and not caplog.records
    links = [s for s in Page(tmp_path).sources if not s.startswith(("data:", "#"))]
    assert set(links) <= set(files[0]) and "table_main.tex" in links
    links = [link for link in links if not link.endswith(".tex")]
    assert links == [f"loss_by_position.{kind}" for kind in ("pdf", "png", "svg")]
    pdf, png, _ = map(files[0].get, links)
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/CreationDate" not in pdf
    assert png.startswith(b"\x89PNG")


def test_each_figure_has_its_axes_named_and_its_own_legend(write_run, tmp_path, drawn):
    names = ["$a$", "_hidden", "long" * 40]
    for name in names:
        for seed in (0, 1):
            write_run({"model": name, "seed": seed}, valid=[0.5, 0.1 + 0.2 * seed])
    write_report(tmp_path)
    axes = drawn["valid_wer_by_step"].axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("training steps", "validation WER (%)")
    assert axes.lines[0].get_ydata() == pytest.approx([50, 20])
    corners = axes.collections[0].get_paths()[0].vertices.round(6)
    assert set(map(tuple, corners)) == {(10, 50), (20, 10), (20, 30)}
    assert len(drawn) == 6
    for name, figure in drawn.items():
        (legend,) = figure.legends
        assert [text.get_text().replace("\n", "") for text in legend.get_texts()] == names
        assert "mean of 2 seeds. Band: their range." in figure.texts[0].get_text()
        svg = (tmp_path / "report" / f"{name}.svg").read_text(encoding="utf-8")
        assert ">$a$<" in svg and float(re.search(r'width="([\d.]+)pt', svg)[1]) < 72 * 3.6


@pytest.mark.usefixtures("drawn")
def test_a_report_removes_its_old_figures_and_nothing_else(write_run, tmp_path):
    def pictures():
        return sorted(path.name for path in (tmp_path / "report").glob("*.svg"))

    one_figure(write_run(result=LOSSES))
    write_report(tmp_path)
    (tmp_path / "report" / "mine_by_length.svg").touch()
    assert pictures() == ["loss_by_position.svg", "mine_by_length.svg"]
    one_figure(write_run({"dataset": "text"}))
    write_report(tmp_path)
    assert pictures() == ["loss_by_position-1.svg", "mine_by_length.svg"]


def test_the_pages_swatches_have_the_colours_of_the_panels_lines(write_run, tmp_path, drawn):
    for model, batching in product(["lstm", "gru"], ["padded", "bucketed", "chunked"]):
        one_figure(write_run({"model": model, "batching": batching}, result=LOSSES))
    write_report(tmp_path)
    lines = [line.get_color() for axes in drawn["loss_by_position"].axes for line in axes.lines]
    page = (tmp_path / "report" / "index.html").read_text(encoding="utf-8")
    assert re.findall(r'class="pen".*?(#\w+)', page)[:6] == lines
    assert lines[:3] == lines[3:]
    write_report(tmp_path, rename=["model=Layer", "gru=GRU", "batching=Strategy"])
    figure = drawn["loss_by_position"]
    assert [axes.get_title() for axes in figure.axes] == ["Layer=lstm", "Layer=GRU"]
    assert figure.legends[0].get_texts()[0].get_text() == "Strategy=padded"
