"""Small folders of pictures."""

import functools
import io
import zipfile

import numpy as np
from PIL import Image


@functools.cache
def picture(seed, format="PNG", shape=(6, 8, 3)):
    """A file's bytes: noise that depends only on `seed`."""
    stream = io.BytesIO()
    Image.fromarray(np.random.RandomState(seed).randint(0, 256, shape, np.uint8)).save(
        stream, format
    )
    return stream.getvalue()


def bursts(scenes, frames):
    """Each scene's frames differ in position, exposure and noise."""
    random, images = np.random.default_rng(0), []
    for _ in range(scenes):
        coarse = Image.fromarray(random.integers(0, 230, (9, 9, 3), np.uint8))
        scene = np.array(coarse.resize((70, 70), Image.Resampling.BICUBIC))
        for y, x in random.integers(0, 3, (frames, 2)):
            frame = scene[y : y + 64, x : x + 64] * random.uniform(0.9, 1.1)
            images.append((frame + random.normal(0, 3, frame.shape)).clip(0, 255))
    return np.array(images, np.uint8)


def jpeg(image):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG")
    return stream.getvalue()


def write(root, files):
    """`files` maps paths to a picture's seed, or to text or bytes. `root` may be a zip file."""
    contents = {name: picture(v) if isinstance(v, int) else v for name, v in files.items()}
    if root.suffix == ".zip":
        with zipfile.ZipFile(root, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
        return root
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def pets(numbers, pattern="{label}/{n}.png"):
    """A cat and a dog for each number."""
    return {
        pattern.format(label=label, n=2 * number + index): 2 * number + index
        for number in numbers
        for index, label in enumerate(("cat", "dog"))
    }
