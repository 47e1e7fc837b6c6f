"""A detector's page in a real browser."""

import numpy as np
import pytest

from omniflex_edge.evaluation.detection import DetectionEvaluation, ScoredBox, ScoredPicture
from omniflex_edge.reports.detection import page
from omniflex_edge.tasks.detect.matching import Matches
from omniflex_edge.tasks.detect.scores import DetectionScores
from tests.reports.html.examples import MARKUP

EDGES = {"hit": (0.1, 0.2, 0.3, 0.6), "miss": (0.5, 0, 1, 0.5), "false alarm": (0.4, 0.5, 0.6, 0.9)}


def row(file, *outcomes):
    boxes = [
        ScoredBox(outcome=o, label=MARKUP, probability=None if o == "miss" else 0.8, edges=EDGES[o])
        for o in outcomes
    ]
    return ScoredPicture(file=file, learnt=False, near_copy=False, boxes=boxes)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_worst_pictures_come_first_with_each_box_in_its_place(show, width):
    one = np.zeros(1, int)
    matches = Matches(one, one, one + 80, one == 0, np.ones((3, 1), int))
    scores = DetectionScores.of(matches, 0.5, [MARKUP])
    report = DetectionEvaluation(
        **dict.fromkeys(("bundle", "runtime", "dataset", "source"), "x"),
        **{"format": "c", "class_names": [MARKUP], "images": 3, "thresholds": ()},
        **{"learnt_images": 0, "near_copies": 0, "learnt_known": True},
        **{"threshold": 0.5, "recommended_threshold": 0.5, "scores": scores, "unseen": scores},
        rows=[row("right", "hit"), row("bad", "miss"), row(MARKUP, *EDGES)],
    )
    tab = show(page.files(report, np.zeros((3, 48, 80, 3), np.uint8))["evaluate.html"], width)
    assert "F1 50.0%" in tab.locator("#verdict").inner_text()
    assert tab.locator("#wrong small").all_inner_texts() == [MARKUP, "bad"]
    worst, colours = tab.locator("#wrong figure").first, set()
    image = worst.locator("img").bounding_box()
    assert image["width"] / image["height"] == pytest.approx(80 / 48, abs=0.02)
    for outcome, edges in EDGES.items():
        box = worst.locator(f".{outcome.replace(' ', '-')}")
        x, y, across, down = map(box.bounding_box().get, ("x", "y", "width", "height"))
        corners = np.array([[x, y], [x + across, y + down]]) - (image["x"], image["y"])
        assert (corners / (image["width"], image["height"])).ravel() == pytest.approx(
            edges, abs=0.01
        )
        colours.add(box.evaluate("box => getComputedStyle(box).borderColor"))
    assert len(colours) == 3 and tab.locator("#x, script").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
