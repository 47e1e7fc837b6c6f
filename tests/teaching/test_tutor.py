"""What reaches the teacher, and what becomes of its answers."""

import dataclasses
import shutil

import numpy as np
import pytest
from PIL import Image

from omniflex_edge import datasets
from omniflex_edge.reports import teaching
from omniflex_edge.teaching import labeller
from omniflex_edge.teaching.review import Contest, Review
from omniflex_edge.teaching.tutor import Source
from tests.reports.html.conftest import show, tab  # noqa: F401
from tests.teaching import examples


@pytest.fixture
def folders(tmp_path):
    return examples.write(tmp_path)


@pytest.fixture
def source(folders, tmp_path):
    return Source.of(folders[1], examples.tiny_teacher(tmp_path / "teacher"))


def reviewed(tutor):
    return Review.of(tutor, Contest(30, 90, 50, False), slice(None))


def test_test_pictures_and_their_near_copies_are_taken_out_and_counted(folders, source):
    labelled, dump = folders
    shutil.copy(labelled / "test/blue/0.png", dump / "same.png")
    Image.open(labelled / "test/blue/1.png").resize((80, 80)).save(dump / "larger.jpg")
    shutil.copy(labelled / "val/blue/0.png", dump / "validation.png")
    shutil.copy(labelled / "train/blue/0.png", dump / "training.png")
    shutil.copy(dump / "day0/hour0/blue-0.png", dump / "day1/again.png")
    (dump / "half.jpg").write_bytes((dump / "larger.jpg").read_bytes()[:700])
    with source.tutor(datasets.load(labelled), examples.Inline()) as tutor:
        review = reviewed(tutor)
    counts, altered = review.report.pictures, tutor.altered_copies.sum()
    assert counts.test_copies == 2 + altered < 5
    assert (counts.validation_copies, counts.labelled_already) == (1, 1)
    assert (counts.repeated, counts.unreadable, counts.total) == (1, 1, 66)
    assert all("/hour" in row["file"] or "again" in row["file"] for row in review.proposals)


def test_validation_and_test_labels_never_reach_the_teacher(folders, source):
    def spoilt(split):
        return dataclasses.replace(split, labels=(split.labels + 1) % 3)

    data, said = datasets.load(folders[0]), []
    folds = [(np.arange(4, 30), np.arange(4))]
    for each in (
        data,
        dataclasses.replace(data, validation=spoilt(data.validation), test=spoilt(data.test)),
    ):
        with source.tutor(each, examples.Inline()) as tutor:
            said.append((tutor.examples.chances, tutor.held_out(folds), reviewed(tutor).report))
    assert (said[0][0] == said[1][0]).all() and (said[0][1] == said[1][1]).all()
    assert [report.teacher_test for *_, report in said] == [100, 0]


def test_the_page_names_a_wrong_label_and_the_labels_load_again(folders, source, show, caplog):  # noqa: F811
    labelled, dump = folders
    (labelled / "train/green/7.png").rename(labelled / "train/blue/<b id=x>.png")
    with source.tutor(datasets.load(labelled), examples.Inline()) as tutor:
        files = teaching.files(reviewed(tutor), 77, "colours")
        batch = tutor.examples[np.arange(len(tutor.examples))]
        sent = tutor.examples.in_memory(30 * 32 * 32 * 3)
        assert len(sent.rows) <= 30 < len(tutor.rows)
    for split in (batch[24:], sent[np.arange(24, len(sent))]):
        assert (split.raw.mean((1, 2)).argmax(1) == np.array([0, 2, 1])[split.labels]).all()
    page = show(files["teacher.html"])
    assert page.locator("tbody tr").all_inner_texts()[::2] == [
        "the teacher\t90.0%\t100.0%",
        "the student\t\t77.0%",
    ]
    (doubted,) = page.locator("#doubted figcaption").all_inner_texts()
    assert doubted.startswith("blue, taken for green") and doubted.endswith("<b id=x>.png")
    assert page.locator("#label-next img").count() > 0 == page.locator("#x").count()

    (dump / "model-labelled.csv").write_text(files["model-labelled.csv"])
    loaded = datasets.load(dump)
    assert set(loaded.class_names) == set(examples.COLOURS) and "are model-labelled" in caplog.text
    for file, label in zip(loaded.train.files, loaded.train.labels, strict=True):
        assert f"/{loaded.class_names[label]}-" in file


def test_pictures_of_no_class_are_left_out_and_a_rare_class_is_not_swallowed():
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 1, (5, 96))

    def drawn(counts):
        labels = np.repeat(range(len(counts)), counts)
        return centres[labels] + rng.normal(0, 1.2, (len(labels), 96)), labels

    (known, labels), (others, truth) = drawn([5] * 4), drawn([10, 300, 40, 150, 250])
    fitted = labeller.Labeller.fit(known, labels, others, 4)
    assert fitted.belonging[truth < 4].mean() > 0.9 and fitted.belonging[truth == 4].mean() < 0.2
    answers = fitted.chances(others).argmax(1)
    assert min((answers[truth == label] == label).mean() for label in range(4)) >= 0.9
    tests = drawn([5] * 4)[0]
    others[7] = tests[3] + rng.normal(0, 0.2, 96)
    assert np.flatnonzero(labeller.copies(others, tests, known)).tolist() == [7]


def test_classes_are_found_when_the_pictures_differ_more_in_other_ways():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1400)
    features = np.zeros((len(labels), 200), np.float32)
    features[:, 0], features[:, 1] = 20, 1.4 * labels - 0.7
    features[:, 2:62] = rng.normal(size=(len(labels), 60))
    made = labeller.Labeller.fit(features[:200], labels[:200], features[200:1200], 2)
    assert np.mean(made.chances(features[1200:]).argmax(1) == labels[1200:]) > 0.9
