"""Damaged files either load or raise InputError. `OMNIFLEX_EDGE_FUZZ` sets the number of rounds."""

import bz2
import gzip
import io
import os
import random

import numpy as np
import pytest
from PIL import Image

from omniflex_edge import datasets
from omniflex_edge.support.errors import InputError

ROUNDS = int(os.environ.get("OMNIFLEX_EDGE_FUZZ", "40"))


def mutations(content, seed, rounds):
    chance = random.Random(seed)
    for _ in range(rounds):
        damaged = bytearray(content)
        for _ in range(chance.randint(1, 4)):
            # Headers hold most of the structure.
            place = chance.randrange(min(len(damaged), chance.choice([64, 256, 2**30])))
            damaged[place : place + chance.choice([0, 1, 1, 1, 4])] = chance.randbytes(1)
        yield bytes(damaged)


def fuzz(path, content, load, rounds=ROUNDS):
    for hopeless in (b"", content[: len(content) // 3 + 1], b"<html>Not found</html>\n"):
        path.write_bytes(hopeless)
        with pytest.raises(InputError, match=path.name):
            load()
    for damaged in mutations(content, path.name, rounds):
        path.write_bytes(damaged)
        try:
            pixels = load()
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert pixels.dtype == np.uint8 and pixels.size
    path.write_bytes(content)


def test_published_files(published, tmp_path):
    published.write(tmp_path)
    name, content = next(iter(published.files.items()))
    path = tmp_path / published.name / name
    unpack = {".gz": gzip.decompress, ".bz2": bz2.decompress}.get(path.suffix, bytes)
    # Each round on SVHN starts a process.
    rounds = ROUNDS // 10 if published.name == "svhn" else ROUNDS
    for form in {content, unpack(content)}:
        fuzz(path, form, lambda: datasets.load(published.name, tmp_path).train.raw, rounds)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save, publish, tmp_path):
    path = tmp_path / "a.npz"
    save(path, **publish("mnist").arrays)
    fuzz(path, path.read_bytes(), lambda: datasets.load(path).train.raw)


@pytest.mark.parametrize("kind", ["jpeg", "png", "bmp", "tiff", "webp", "gif", "ppm"])
def test_pictures(kind, tmp_path):
    stream, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    Image.fromarray(noise).save(stream, kind, exif=exif)
    path, preprocessing = tmp_path / f"a.{kind}", datasets.Preprocessing.for_shape((8, 8, 3))
    fuzz(path, stream.getvalue(), lambda: datasets.pictures.read(path, preprocessing))
