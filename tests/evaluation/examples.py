"""Evaluations of a model whose answers are chosen by the test."""

from pathlib import Path
from unittest import mock

import numpy as np

from omniflex_edge import Bundle
from omniflex_edge.datasets import Dataset, Preprocessing, Split
from omniflex_edge.evaluation import answers, scoring
from omniflex_edge.store import fingerprints
from omniflex_edge.tasks.classify import empty

BUNDLE = Bundle.open(Path(__file__).parents[1] / "fixtures/v1/bundle")


def evaluated(labels, predicted, names=("cat", "dog"), seen=0, shape=(8, 8, 3), folder="pets"):
    """The evaluation and its pixels. The first `seen` images were learnt, and the model grows
    surer from the first image to the last."""
    count, classes = len(labels), len(names)
    pixels = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    files = tuple(f"{folder}/{names[label]}/{index}.png" for index, label in enumerate(labels))
    test = Split(pixels, np.array(labels), files=files)
    data = Dataset(folder, test[:seen], test, names, Preprocessing.for_shape(shape), "folder")
    highest = np.linspace(0.55, 0.99, count)[:, None]
    chances = np.where(np.eye(classes)[list(predicted)], highest, (1 - highest) / (classes - 1))
    frames = empty.measure(lambda images: np.full((len(images), classes), 1 / classes), shape, 0.8)
    found = answers.Examined("a table", chances, chances[:0], frames)
    with (
        mock.patch.object(answers, "examine", return_value=found),
        mock.patch.object(fingerprints, "recall", return_value=fingerprints.Fingerprints.of(data)),
    ):
        return scoring.score(BUNDLE, data, folder), pixels
