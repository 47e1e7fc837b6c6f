"""The paper's two layers as a user would write them in stock Keras."""

from omniflex_edge.backends.tensorflow.framework import keras

layers = keras.layers


def graph_layer(features):
    highest = layers.MaxPooling2D(3, strides=1, padding="same")(features)
    contrast = layers.ReLU(name="contrast")(layers.Subtract()([highest, features]))
    return layers.Add()([features, layers.Conv2D(features.shape[-1], 1, name="graph")(contrast)])


def attention_layer(features, heads):
    _, rows, columns, width = features.shape
    tokens = layers.Reshape((rows * columns, width))(features)
    attended = layers.MultiHeadAttention(heads, width, name="attention")(tokens, tokens)
    normalized = layers.LayerNormalization(name="norm")(layers.Add()([tokens, attended]))
    return layers.Reshape((rows, columns, width))(normalized)
