"""The evaluation's page in a real browser."""

import numpy as np
import pytest

from omniflex_edge.evaluation.results import ScoredUnknown
from omniflex_edge.reports.evaluation import gallery, page
from tests.evaluation.examples import evaluated
from tests.reports.html.examples import MARKUP


def html(report, pixels):
    return page.files(report, pixels, pixels)["evaluate.html"]


@pytest.mark.parametrize(("width", "shape"), [(1280, (8, 5, 1)), (360, (64, 48, 4))])
def test_wrong_pictures_come_worst_first_and_names_stay_text(show, width, shape):
    names = (MARKUP, "a_long_name" * 12)
    report, pixels = evaluated([0, 0, 1, 1, 0, 1], [1, 0, 0, 1, 1, 1], names, 1, shape)
    strangers = [ScoredUnknown(file=MARKUP, predicted=names[0], probability=p) for p in (0.5, 0.9)]
    tab = show(html(report.model_copy(update={"unknown": tuple(strangers)}), pixels), width)
    assert tab.locator("main > :first-child").get_attribute("id") == "verdict"
    assert "learnt from 1 of the 6 images" in tab.locator("#verdict").inner_text()
    files = tab.locator("#wrong small").all_inner_texts()
    assert files == [f"{names[0]}/4.png", f"{names[1]}/2.png", f"{names[0]}/0.png"]
    assert "(not sure, learnt)" in tab.locator("#wrong figure").last.inner_text()
    assert tab.locator("#confusion td").all_inner_texts() == ["1", "2", "1", "2"]
    assert tab.locator("#unknown small").all_inner_texts() == [MARKUP]
    sizes = tab.locator("img").evaluate_all(
        "all => all.map(i => [i.naturalHeight, i.naturalWidth])"
    )
    assert sizes == [list(shape[:2])] * 4
    assert tab.locator("#x, script").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_each_picture_is_the_one_that_its_caption_names(show):
    report, pixels = evaluated([0, 1, 1, 0], [1, 1, 0, 0])
    drawn = (
        show(html(report, pixels))
        .locator("#wrong img")
        .evaluate_all(
            """all => all.map(image => {
            const canvas = new OffscreenCanvas(8, 8).getContext("2d");
            canvas.drawImage(image, 0, 0);
            return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
        })"""
        )
    )
    assert drawn == pixels[[2, 0], 0, 0].tolist()


def test_a_model_that_guesses_is_red_and_a_large_test_makes_a_small_page(show):
    names = tuple(f"class {index}" for index in range(100))
    labels, predicted = np.random.default_rng(0).integers(0, 100, (2, 500))
    text = html(*evaluated(labels, predicted, names, shape=(128, 128, 3)))
    assert len(text) < 2**20
    tab = show(text)
    assert "NO BETTER THAN GUESSING" in tab.locator("#verdict.bad").inner_text()
    assert tab.locator("#wrong img").count() == gallery.MOST_WRONG
    assert f"of {np.sum(labels != predicted)}," in tab.locator("#wrong .lead").inner_text()
    assert "Commonest mistakes" in tab.locator("main").inner_text()
