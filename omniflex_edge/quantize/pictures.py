"""Made-up pictures, and altered copies of real ones.

A channel that is quiet on the calibration pictures may be loud on sharper, softer or brighter ones,
or on another subject. Calibrating on such pictures too keeps it from saturating there.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from omniflex_edge.graph import Floats, Network, Shape

Pixels = NDArray[np.uint8]
_MOST_COLOURS = 4


def made_up(shape: Shape, count: int) -> Pixels:
    """Blotches of every brightness, colour and grain. Every second one has hard edges."""
    rng, (height, width, channels) = np.random.default_rng(0), shape
    if channels > _MOST_COLOURS:  # It is no picture, and its values had best vary along every axis.
        return made_up((height * width, channels, 1), count).reshape(count, *shape)

    def layer(side: int) -> Floats:
        coarse = Image.fromarray(rng.standard_normal((side, side), np.float32))
        return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))

    def plane(edges: bool) -> Floats:
        layers = [layer(side) for side in (2, 5, 12, 32, 96)]
        if edges:
            layers[1:3] = np.sign(layers[1:3])
        return np.tensordot(rng.uniform(0, 1, 5) * (40, 50, 40, 25, 10), layers, 1)

    images = np.empty((count, *shape), np.uint8)
    for number, image in enumerate(images):
        tints = np.stack([plane(False) for _ in range(channels)], -1) * rng.uniform(0, 0.7)
        image[:] = np.clip(rng.uniform(50, 200) + plane(number % 2 == 1)[..., None] + tints, 0, 255)
    return images


def exercising(network: Network, count: int) -> Pixels:
    """Made-up pictures, each the one that wakes most channels that those before it left at zero.

    Every layer counts alike, so a fault in any of them shows on the first few.
    """
    images = made_up(network.graph.input_shape, 3 * count)
    awake = []
    for batch in network.batches(images / np.float32(255)):
        values = network.trace(*batch)
        awake.append(
            np.hstack(
                [x.any((1, 2)) / x.shape[3] for x in values.values() if len(x) == len(batch[0])]
            )
        )
    shares, chosen = np.concatenate(awake), list[int]()
    for _ in range(count):
        gains = shares.sum(1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        shares[:, shares[chosen[-1]] > 0] = 0
    return images[chosen]


def altered(images: Pixels) -> Pixels:
    """A copy of each picture in another light, and softer or sharper."""
    rng, copies = np.random.default_rng(0), np.empty_like(images)
    brightest = max(np.quantile(images, 0.999, method="higher"), 1)
    for number, (image, copy) in enumerate(zip(images, copies, strict=True)):
        radius = max(image.shape[:2]) / 96 * rng.uniform(0.3, 1.5)
        planes = [Image.fromarray(plane) for plane in image.transpose(2, 0, 1)]
        soft = np.dstack([np.asarray(p.filter(ImageFilter.GaussianBlur(radius))) for p in planes])
        detail = (0, 1, 0, 2.5)[number % 4] * (image - soft.astype(np.float32))
        gain = rng.uniform(0.5, 1.4 * 255 / brightest) * rng.uniform(0.85, 1.15, image.shape[2])
        copy[:] = np.clip((soft + detail) * gain, 0, 255)
    return copies
