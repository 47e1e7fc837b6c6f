import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from omniflex_edge import Bundle, datasets
from omniflex_edge.datasets import Preprocessing, hashes, pictures
from omniflex_edge.store import fingerprints, migrations
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.store.runs import DatasetInfo
from omniflex_edge.support.errors import InputError
from tests.datasets.folders import bursts, pets, picture, write

# What the first release made of `old_folder` at 4x4: its digest without and with validation.
RELEASED_DIGESTS = (
    "f852116107cea1cf9b1d92cce5068738e66e571f97308e4db46121eac61f104a",
    "ee9d774814ebbcf83fa9289bc01c756c7804b356d9a55a5e6210d3352f4c2cef",
)
RELEASED_TEST = {6, 9, 12, 13}


def old_folder(root):
    write(root, pets(range(10)))
    for path in root.rglob("*.png"):
        os.utime(path, (0, 0))
    return root


def whole(folder, shape=(4, 4, 3)):
    return datasets.load_for_scoring(folder, Preprocessing.for_shape(shape), ("cat", "dog"))


def numbers(split):
    return {int(file.rpartition(os.sep)[2].removesuffix(".png")) for file in split.files}


def version_1(digest):
    counts = {"train_images": 16, "test_images": 4, "subset": False, "as_published": False}
    return SimpleNamespace(dataset=DatasetInfo(name="pets", kind="folder", digest=digest, **counts))


def test_learnt_pictures_are_known_under_other_names_and_at_other_sizes(tmp_path):
    data = datasets.with_validation(datasets.load(old_folder(tmp_path / "pets")))
    Fingerprints.of(data).save(tmp_path)
    renamed = write(tmp_path / "renamed", pets(range(12), "{label}/new/{n}.png"))
    scored = whole(renamed, (3, 3, 1))
    memory = fingerprints.recall(tmp_path, None, scored)
    kept, note = memory.unseen(scored.test)
    assert numbers(kept) == numbers(data.test) | {20, 21, 22, 23}
    assert note == f"Left out {20 - len(data.test)} of the 24 pictures: the model learnt from them."
    assert numbers(scored.test[memory.trained_on(scored.test)]) == numbers(data.train)
    assert memory.unseen(data.test)[1] is None
    assert "learnt from all" in memory.unseen(data.train)[1]


def saved(path, **arrays):
    np.savez(path, **arrays)
    return datasets.load(path)


def test_near_copies_are_known_without_their_originals(tmp_path):
    frames, labels = bursts(40, 2), np.arange(40) % 2
    old = {"x_train": frames[:60:2], "y_train": labels[:30]}
    Fingerprints.of(saved(tmp_path / "old.npz", **old, x_test=frames[-1:], y_test=[1])).save(
        tmp_path
    )
    np.savez(tmp_path / "new.npz", x_test=frames[1::2], y_test=labels)
    new = datasets.load_for_scoring(
        tmp_path / "new.npz", Preprocessing.for_shape((64, 64, 3)), ("0", "1")
    )
    memory = fingerprints.recall(tmp_path, None, new)
    kept, note = memory.unseen(new.test)
    np.testing.assert_array_equal(kept.raw, frames[61::2])
    assert note == "Left out 30 of the 40 pictures: they are near-copies of learnt ones."
    assert "All 30 pictures scored are near-copies" in memory.unseen(new.test[:30])[1]


def test_a_hash_does_not_say_where_anything_is():
    images = bursts(20, 1)
    differing = np.unpackbits(hashes.of(images) ^ hashes.of(255 - images[:, ::-1, ::-1]))
    assert differing.mean() < 0.002


def test_stored_hashes_keep_their_meaning():
    image = np.random.RandomState(0).randint(0, 256, (1, 40, 48, 3), np.uint8)
    stored = np.frombuffer(
        bytes.fromhex("e734580ad84be9a3a70784fad47b8706c10e28a9b6623b4d6999358d6aa52153"), np.uint8
    )
    assert np.unpackbits(hashes.of(image)[0] ^ stored).sum() <= 2


def test_a_run_that_split_bursts_keeps_its_split_and_is_not_scored_on_their_frames(tmp_path):
    frames, labels = bursts(60, 2)[20:], np.arange(100) // 2 % 2
    data = saved(tmp_path / "bursts.npz", x=frames, y=labels)
    # The last ten shots were held out whole, and ten more by one of their two frames.
    trained = Fingerprints.of(
        replace(data, train=datasets.Split(frames, labels)[np.r_[:60, 60:80:2]])
    )
    fields = {"trained": trained.trained, "validated": trained.validated, "complete": True}
    np.savez(tmp_path / fingerprints.FILE, format_version=1, **fields)
    memory = fingerprints.recall(tmp_path, None, data)
    test = memory.resplit(data).test
    kept, note = memory.unseen(test)
    assert (len(test), len(kept)) == (30, 20) and "near-copies" in note
    assert sorted(map(bytes, kept.raw)) == sorted(map(bytes, frames[80:]))


def test_going_on_from_an_imported_model_leaves_the_rest_unknown(tmp_path, digits):
    (Fingerprints.unknown() | Fingerprints.of(digits)).save(tmp_path)
    memory = Fingerprints.load(tmp_path)
    assert memory.seen(digits.train).all()
    assert "cannot be known" in memory.unseen(digits.test)[1]


@pytest.mark.parametrize("digest", RELEASED_DIGESTS)
@pytest.mark.parametrize("growth", ["none", "newer files", "later names"])
def test_a_version_1_split_is_recovered(tmp_path, digest, growth):
    folder = old_folder(tmp_path)
    added = {"none": {}, "newer files": {"cat/00.png": 50}, "later names": pets([10])}[growth]
    write(folder, added)
    if growth == "later names":
        for path in sorted(folder.rglob("*.png"), reverse=True):
            os.utime(path, (0, 0))
    for data in (whole(folder), datasets.load(folder, size=(4, 4))):
        memory = fingerprints.recall(tmp_path, version_1(digest), data)
        unseen, _ = memory.unseen(whole(folder).test)
        assert memory.complete and len(unseen) == 4 + len(added)
        assert numbers(unseen) >= RELEASED_TEST
        assert numbers(memory.resplit(data).test) == numbers(unseen)


def test_a_version_1_split_of_tall_pictures_is_recovered(tmp_path):
    files = {name: picture(seed, shape=(40, 7, 3)) for name, seed in pets(range(10)).items()}
    data = whole(write(tmp_path, files))
    pixels = pictures.read_all(pictures.find(tmp_path), data.preprocessing, rows_first=False)
    reread = data.map(lambda s: replace(s, raw=pixels[: len(s)]))
    (released,) = migrations.earlier_splits(reread, SimpleNamespace(name="paper"))
    assert (
        fingerprints.recall(tmp_path, version_1(released.digest), data).seen(data.test).sum() == 16
    )


def test_a_version_1_split_that_cannot_be_recovered_is_called_unknown(tmp_path):
    (old_folder(tmp_path) / "cat/0.png").unlink()
    data = whole(tmp_path)
    kept, note = fingerprints.recall(tmp_path, version_1(RELEASED_DIGESTS[0]), data).unseen(
        data.test
    )
    assert len(kept) == 19 and "cannot be known" in note


def test_the_released_bundle_is_known_to_have_learnt_its_training_digits(digits):
    bundle = Bundle.open(Path(__file__).parents[1] / "fixtures/v1/bundle")
    memory = fingerprints.recall(bundle.path, bundle.manifest, digits)
    assert memory.complete and memory.seen(digits.train).all()
    assert not memory.seen(digits.test).any()


def test_files_that_cannot_be_used(tmp_path):
    np.savez(tmp_path / fingerprints.FILE, format_version=3)
    with pytest.raises(InputError, match="format version 3"):
        Fingerprints.load(tmp_path)
    (tmp_path / fingerprints.FILE).write_text("damaged")
    with pytest.raises(InputError, match="does not hold a list of pictures"):
        Fingerprints.load(tmp_path)
