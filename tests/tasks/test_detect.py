"""A detector's targets, its decoding and its scores."""

import contextlib
import io

import numpy as np
import pytest

from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.models.recipes import Recipe
from omniflex_edge.tasks.detect import cells
from omniflex_edge.tasks.detect.matching import Matches
from omniflex_edge.tasks.detect.scores import DetectionScores
from omniflex_edge.training import sizing
from omniflex_edge.training.augment import augment_with_boxes

SIZE = (64, 128)


def test_perfect_maps_give_back_their_objects_even_in_cells_that_touch():
    objects = [(20, 20, 10, 22, 1), (29, 21, 10, 22, 1), (90, 30, 60, 44, 0)]
    boxes = np.array([(k, x - w / 2, y - h / 2, x + w / 2, y + h / 2) for x, y, w, h, k in objects])
    heat, values, weights = cells.targets(boxes / [1, 8, 8, 8, 8], (8, 16), 2)
    assert weights.sum() == pytest.approx(3) and (heat == 1).sum() == 3
    found = cells.above(cells.decode(10 * heat - 5, values, 8, SIZE), 0.1)
    assert sorted(map(tuple, found.tolist())) == [(*each, 99) for each in objects]


def test_the_scores_are_those_of_pycocotools():
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    rng, found, truths, real, given = np.random.default_rng(0), [], [], [], []
    for image in range(40):
        own = rng.integers([20, 15, 8, 8, 0], [50, 40, 30, 30, 3], (rng.integers(7), 5))
        guesses = np.repeat(own, rng.integers(0, 3, len(own)), 0)
        guesses[:, :4] += rng.integers(-4, 5, (len(guesses), 4))
        guesses[rng.random(len(guesses)) < 0.2, 4] = rng.integers(4)
        guesses = np.column_stack([guesses, np.sort(rng.integers(1, 100, len(guesses)))[::-1]])
        found.append(guesses)
        truths.append(np.column_stack([own[:, 4], cells.edges(own, SIZE)]).astype(np.float32))
        for rows, listed in ((own, real), (guesses, given)):
            for x, y, w, h, k, *score in rows.tolist():
                place = {"image_id": image, "category_id": k, "bbox": [x - w / 2, y - h / 2, w, h]}
                listed.append(
                    place
                    | {"id": len(listed) + 1, "area": w * h, "iscrowd": 0, "score": sum(score)}
                )
    scores = DetectionScores.of(Matches.of(found, truths, SIZE, 4), 0.4, "abcd")

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        images, categories = ([{"id": n} for n in range(count)] for count in (40, 4))
        truth.dataset = {
            "info": {},
            "images": images,
            "categories": categories,
            "annotations": real,
        }
        truth.createIndex()
        theirs = COCOeval(truth, truth.loadRes(given), "bbox")
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert 20 < scores.mean_average_precision == pytest.approx(100 * theirs.stats[1])
    each = 100 * theirs.eval["precision"][0, :, :3, 0, -1].mean(0)
    assert [c.average_precision for c in scores.per_class] == [*map(pytest.approx, each), None]
    whole = [e for e in theirs.evalImgs if e and e["aRng"] == theirs.params.areaRng[0]]
    hits = sum(((e["dtMatches"][0] > 0) & (np.array(e["dtScores"]) >= 40)).sum() for e in whole)
    kept = sum(each["score"] >= 40 for each in given)
    assert (scores.precision, scores.recall) == pytest.approx(
        (100 * hits / kept, 100 * hits / len(real))
    )
    assert scores.f1 == pytest.approx(200 * hits / (kept + len(real)))
    off = [(ours[:, 5] >= 40).sum() - len(own) for ours, own in zip(found, truths, strict=True)]
    assert (scores.count_error, scores.count_bias) == (np.abs(off).mean(), np.mean(off))


def test_the_threshold_lies_between_the_false_alarms_and_the_hits():
    hit = np.arange(40) % 2 == 0
    matches = Matches(
        np.arange(40), np.zeros(40, int), np.where(hit, 70, 30), hit, hit[:, None] * 1
    )
    assert 0.45 <= matches.best_threshold() <= 0.55


def test_boxes_move_with_their_objects():
    images = np.zeros((40, *SIZE, 1), np.float32)
    images[:, 8:40, 4:36] = 1
    boxes = [np.array([[3, 4 / 128, 8 / 64, 36 / 128, 40 / 64]])] * 40
    changes = {"zoom": 0.4, "shift": 12, "mirror": True}
    recipe = Recipe(name="tuned", epochs=1, batch_size=1, learning_rate=1, seed=0, **changes)
    moved, boxes = augment_with_boxes(images, boxes, recipe, np.random.default_rng(0))
    assert 25 < sum(map(len, boxes)) < 40
    for image, own in zip(moved, boxes, strict=True):
        rows, columns = np.nonzero(image[..., 0] > 0.55)
        for label, *edges in own * [1, 128, 64, 128, 64]:
            seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert label == 3 and edges == pytest.approx(seen, abs=0.8)


def test_sizes_and_cells_follow_the_objects():
    def of(side, apart):
        boxes = np.empty(1, object)
        boxes[0] = np.array([[0, x, 0.5, x + side, 0.5 + side] for x in np.arange(0, 0.7, apart)])
        split = Split(np.zeros((1, 8, 8, 3), np.uint8), np.zeros(1, int), boxes=boxes)
        return Dataset("d", split, split, ("ant",), Preprocessing.for_shape((8, 8, 3)), "boxes")

    large, small, dense = of(0.3, 0.3), of(0.02, 0.2), of(0.1, 0.02)
    assert max(sizing.sizes(large, (3000, 4000))) == (96, 128)
    assert max(sizing.sizes(small, (3000, 4000))) == (384, 512)
    assert max(sizing.sizes(small, (120, 160))) == (120, 160)
    assert [sizing.stride(data.train, (96, 96)) for data in (large, of(0.1, 0.2), small)] == [
        16,
        8,
        4,
    ]
    said = [" ".join(sizing.warnings(d, (96, 96), 4, "it", "x")) for d in (large, small, dense)]
    assert not said[0] and "'ant' is 1.9 pixels" in said[1] and "too close" in said[2]
