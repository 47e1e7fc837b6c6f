"""The pages in a real browser."""

import subprocess
import sys

import pytest

from omniflex_edge.reports.html import budget, profile
from tests.reports.html.examples import MARKUP, dense, gated, library, profiled, tflite, timed

LONG = "a_folder_with_a_very_long_name_and_no_place_to_break_it" * 2 + "/model.tflite"


def budgets():
    return gated(tflite(dense(), LONG), tflite(dense(then="GELU"), MARKUP), library(ram=300_000))


def whole_profile():
    rows = [
        timed("omnivig", warm=0.01, macs=20_000, folder="one"),
        timed("hybrid", warm=0.1),
        timed("hybrid", "tflite", warm=1),
        timed(MARKUP, dataset=None, macs=None),
        timed(LONG, dataset=None, macs=5000),
    ]
    return profile.page(profiled(*rows, budget=budgets()))


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("html", [whole_profile, lambda: budget.page(budgets())])
def test_the_verdict_is_first_names_stay_text_and_nothing_scrolls_sideways(show, html, width):
    page = show(html(), width)
    assert page.locator("main > :first-child").get_attribute("id") == "verdict"
    assert page.locator("#verdict h2").bounding_box()["y"] < 200
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#fit .scroll").evaluate("each => each.scrollWidth <= each.clientWidth")
    assert MARKUP in page.locator("#fit").inner_text()
    assert page.locator("#x, img, script").count() == 0


def test_the_matrix_tells_each_outcome_in_words(show):
    report = gated(library(ram=300_000), tflite(dense(then="GELU")), max_latency_ms=20)
    page = show(budget.page(report))

    def cell(row, part):
        return page.locator("#fit tbody tr").nth(row).locator(f"[data-target={part}]").inner_text()

    assert page.locator("#verdict h2").inner_text() == "The budget was missed"
    assert cell(0, "nrf52840").split()[:7] == ["✗", "no", "RAM", "over", "by", "37.0", "KiB;"]
    assert cell(0, "stm32l4r5").split() == ["✗", "missed", "max-latency"]
    assert "does not run" in cell(1, "ra8m1")
    low, high = map(float, cell(0, "stm32n657").split()[2].split("–"))
    exact = next(row.latency_ms for row in report.rows if row.target == "stm32n657")
    assert 0.8 * exact[0] < low <= exact[0] and exact[1] <= high < 1.2 * exact[1]


def test_points_lie_where_their_figures_put_them(show):
    page = show(whole_profile())

    def centre(title):
        box = page.locator(".plot path", has_text=title).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    small, fast, slow = map(centre, ("omnivig-digits, onnx", "digits, onnx cpu: 1 M", "int8"))
    assert small[0] < fast[0] == pytest.approx(slow[0])
    assert small[1] - fast[1] == pytest.approx(fast[1] - slow[1], abs=2)  # ten times, each
    assert slow[1] < centre("hybrid-digits, Keras predict() on a T4")[1] < fast[1]
    assert page.locator(".plot .hollow").count() == 2
    text = page.locator("#macs").inner_text()
    assert "not comparable with onnxruntime's" in text and "1 of 5 timings" in text
    sources = page.locator("#sources .source").all_inner_texts()
    assert set(sources) == {"measured", "published", "estimated", "emulated"}


def test_the_memory_chart_is_in_proportion(show):
    report = gated(tflite(dense(units=200, then="TANH")))
    page = show(budget.page(report))
    heights = page.locator(".memory rect").evaluate_all("all => all.map(r => r.getBBox().height)")
    (model,) = report.models
    expected = [150 * op.live_bytes / model.peak_live_bytes for op in model.operators]
    assert heights == pytest.approx(expected, abs=0.1)


def test_a_lone_file_claims_no_accuracy_fit_or_published_figure(show):
    page = show(profile.page(profiled(timed("net.onnx", dataset=None, macs=None))))
    assert page.locator("#accuracy .source").inner_text() == "unknown"
    assert page.locator("#fit").count() == 0
    assert "T4" not in page.locator("body").inner_text()


def test_an_unknown_cost_is_not_drawn_as_free():
    (artifact,) = budget.view(tflite(dense(then="ZEROS_LIKE"))).artifacts
    assert (artifact.costs[0].label, artifact.costs[0].text) == ("ZEROS_LIKE", "unknown")
    assert not any("%" in bar.text for bar in artifact.costs)


def test_a_library_that_was_not_emulated_is_not_called_emulated():
    html = budget.page(gated(library(instructions=None)))
    assert "latency unknown" in html and ">emulated<" not in html


def test_the_command_writes_the_page_without_a_plotting_library(tmp_path):
    (tmp_path / "m.tflite").write_bytes(dense().content())
    command = [sys.executable, "-X", "importtime", "-m", "omniflex_edge", "budget", "m.tflite"]
    done = subprocess.run([*command, "--max-ram=1B"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "jinja2" in done.stderr and "matplotlib" not in done.stderr
    for name in ("budget.html", "budget.md"):
        assert "The budget was missed" in (tmp_path / "profiles" / name).read_text("utf-8")
