"""Small classifiers with the habits of real ones, for Keras 2 and Keras 3 alike.

`python -m tests.importers.foreign_models` writes `keras2/` again. It needs the package `tf_keras`.
"""

from pathlib import Path

import numpy as np

KERAS2 = Path(__file__).with_name("keras2")
SHAPE = (12, 10, 3)
PIXELS = np.random.default_rng(0).integers(0, 256, (3, *SHAPE)).astype(np.float32)


def base(keras):
    """Partly frozen, which changes the order of its weights in an .h5 file."""
    layers = keras.layers
    image = keras.Input(SHAPE)
    x = layers.Conv2D(4, 3, padding="same", trainable=False)(image)
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x))
    return keras.Model(image, layers.ReLU(6.0)(x + y))


def transfer(keras):
    """As in TensorFlow's tutorial on transfer learning: it ends in one raw logit."""
    layers = keras.layers
    image = keras.Input(SHAPE)
    x = keras.Sequential([layers.RandomFlip("horizontal"), layers.RandomRotation(0.2)])(image)
    x = base(keras)(keras.applications.mobilenet_v2.preprocess_input(x), training=False)
    x = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, layers.Dense(1)(x))


def sequential(keras):
    layers = keras.layers
    normalization = layers.Normalization()
    normalization.adapt(PIXELS / 255)
    return keras.Sequential(
        [
            keras.Input(SHAPE),
            layers.Rescaling(1 / 255),
            normalization,
            keras.Sequential([base(keras), layers.MaxPooling2D()]),
            layers.SeparableConv2D(5, (3, 2), depth_multiplier=2, activation="relu"),
            layers.BatchNormalization(scale=False),
            layers.ZeroPadding2D(((0, 1), (2, 1))),
            layers.DepthwiseConv2D(3, strides=2),
            layers.Reshape((-1, 5)),
            layers.Dense(4, activation="relu"),
            layers.Flatten(),
            layers.BatchNormalization(),
            layers.Dense(3, activation="softmax", use_bias=False),
        ]
    )


def shared(keras):
    """One layer used twice, constants on either side of an operator, and a sigmoid."""
    layers = keras.layers
    image = keras.Input(SHAPE)
    twice = layers.Conv2D(3, 3, padding="same", activation=layers.ReLU())
    x = twice(twice(1 - keras.applications.densenet.preprocess_input(image) * 2))
    pools = [layers.GlobalMaxPooling2D()(x), layers.GlobalAveragePooling2D()(x)]
    return keras.Model(image, layers.Dense(1, "sigmoid")(layers.Concatenate()(pools)))


MODELS = {model.__name__: model for model in (transfer, sequential, shared)}


def shaken(model):
    """With no weight left at zero or one, so that any in the wrong place would show."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if "batch_normalization" in getattr(weight, "path", weight.name):
            weight.assign(rng.uniform(0.5, 1.5, weight.shape).astype(np.float32))
        elif "kernel" in weight.name or "bias" in weight.name:
            weight.assign(rng.normal(0, 0.25, weight.shape).astype(np.float32))
    return model


def probabilities(name, model):
    """Of `PIXELS`, as the model's own Keras gives them."""
    found = np.asarray(model(PIXELS, training=False))
    found = 1 / (1 + np.exp(-found)) if name == "transfer" else found
    return found if found.shape[1] > 1 else np.hstack([1 - found, found])


if __name__ == "__main__":
    import tf_keras

    expected = {}
    for name, build in MODELS.items():
        model = shaken(build(tf_keras))
        model.save(KERAS2 / f"{name}.h5")
        expected[name] = probabilities(name, model)
        if name == "sequential":
            model.save(KERAS2 / f"{name}.keras")
    np.savez(KERAS2 / "probabilities.npz", **expected)
