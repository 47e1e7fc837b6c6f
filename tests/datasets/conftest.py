import bz2
import gzip
import io
import socket
import struct
import tarfile

import numpy as np
import pytest
from scipy.io import savemat

from omniflex_edge.datasets import download
from omniflex_edge.models import paper


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Send every download to a closed local port, so that no test can reach a publisher."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirror = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("OMNIFLEX_EDGE_MIRROR", mirror)
        monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield mirror


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def tar(folder, members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return {f"{folder.replace('batches-bin', 'binary')}.tar.gz": stream.getvalue()}


def mnist(x, y, part):
    prefix = "train" if part == "train" else "t10k"
    return {
        f"{prefix}-images-idx3-ubyte.gz": gzip.compress(idx(x[..., 0]), mtime=0),
        f"{prefix}-labels-idx1-ubyte.gz": gzip.compress(idx(y), mtime=0),
    }


def usps_esl(x, y, part):
    rows = np.column_stack([y, x.reshape(len(x), -1) / 127.5 - 1])
    text = "".join(" ".join(f"{value:.3f}" for value in row) + " \n" for row in rows)
    return {f"zip.{part}.gz": gzip.compress(text.encode(), mtime=0)}


def usps_libsvm(x, y, part):
    text = "".join(
        f"{label + 1} " + " ".join(f"{i}:{v:.6f}" for i, v in enumerate(row, 1)) + " \n"
        for label, row in zip(y, x.reshape(len(x), -1) / 127.5 - 1, strict=True)
    )
    return {"usps.bz2" if part == "train" else "usps.t.bz2": bz2.compress(text.encode())}


def svhn(x, y, part):
    stream = io.BytesIO()
    arrays = {"X": np.moveaxis(x, 0, -1), "y": np.where(y == 0, 10, y)[:, None]}
    savemat(stream, arrays, do_compression=True)
    return {f"{part}_32x32.mat": stream.getvalue()}


def planes(image):
    return b"".join(image[..., channel].tobytes() for channel in range(3))


def cifar10(x, y, part):
    rows = [bytes([label]) + planes(image) for image, label in zip(x, y, strict=True)]
    if part == "test":
        return {"test_batch.bin": b"".join(rows)}
    step = len(rows) // 5
    return {f"data_batch_{n + 1}.bin": b"".join(rows[n * step :][:step]) for n in range(5)}


def cifar100(x, y, part):
    rows = [bytes([label % 20, label]) + planes(image) for image, label in zip(x, y, strict=True)]
    return {f"{part}.bin": b"".join(rows)}


def stl10(x, y, part):
    return {
        f"{part}_X.bin": b"".join(planes(image.swapaxes(0, 1)) for image in x),
        f"{part}_y.bin": (y + 1).tobytes(),
        "unlabeled_X.bin": bytes(27648),
    }


LAYOUTS = {
    "usps": (usps_esl, None),
    "usps/libsvm": (usps_libsvm, None),
    "mnist": (mnist, None),
    "fashion-mnist": (mnist, None),
    "svhn": (svhn, None),
    "cifar10": (cifar10, "cifar-10-batches-bin"),
    "cifar100": (cifar100, "cifar-100-binary"),
    "stl10": (stl10, "stl10_binary"),
}


class Published:
    """A small dataset in its publisher's layout: of noise, unless `arrays` are given."""

    def __init__(self, layout, arrays=None):
        self.name = layout.split("/")[0]
        self.arrays = arrays or self.noise(paper.SETUPS[self.name])
        write, self.inner = LAYOUTS[layout]
        self.members = {}
        for part in ("train", "test"):
            x, y = self.arrays[f"x_{part}"], self.arrays[f"y_{part}"]
            self.members |= write(x, y.astype(np.uint8), part)
        self.files = self.archive({}) if self.inner else self.members

    @staticmethod
    def noise(setup):
        random = np.random.default_rng(0)
        return {
            "x_train": random.integers(0, 256, (10, *setup.input_shape), np.uint8),
            "y_train": np.arange(10) * (setup.classes // 10),
            "x_test": random.integers(0, 256, (3, *setup.input_shape), np.uint8),
            "y_test": np.array([setup.classes - 1, 0, 4]),
        }

    def archive(self, changes):
        """The archive with some members replaced. Those come first in it."""
        return tar(self.inner, changes | self.members | changes)

    def write(self, root, files=None):
        for name, content in (files or self.files).items():
            path = root / self.name / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return root

    def assert_is(self, dataset):
        for part, split in (("train", dataset.train), ("test", dataset.test)):
            np.testing.assert_array_equal(split.raw, self.arrays[f"x_{part}"], strict=True)
            np.testing.assert_array_equal(split.labels, self.arrays[f"y_{part}"])


@pytest.fixture(scope="session")
def publish():
    return Published


@pytest.fixture(params=LAYOUTS)
def published(request):
    return Published(request.param)
