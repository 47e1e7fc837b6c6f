"""The Keras layers that can be imported, under one name each and with only their plain settings.

Whatever else a file says of a layer, such as its module or its initializers, is never acted on.
"""

from typing import Any

from omniflex_edge.graph.ops.attention import LAYER_NORM_EPSILON
from omniflex_edge.tflite.foreign import printable

Settings = dict[str, Any]

MODELS = ("Functional", "Sequential")
ARITHMETIC = ("Add", "Subtract", "Multiply", "TrueDivide")
ACTIVATIONS = ("linear", "relu", "relu6", "softmax", "sigmoid")

_CONVOLUTION = ("kernel_size", "strides", "padding", "activation", "use_bias")
_POOL = ("pool_size", "strides", "padding")
_KEPT: dict[str, tuple[str, ...]] = {
    "Conv2D": ("filters", *_CONVOLUTION),
    "DepthwiseConv2D": ("depth_multiplier", *_CONVOLUTION),
    "SeparableConv2D": ("filters", "depth_multiplier", *_CONVOLUTION),
    "Dense": ("units", "activation", "use_bias"),
    "MaxPooling2D": _POOL,
    "AveragePooling2D": _POOL,
    "GlobalAveragePooling2D": ("keepdims",),
    "GlobalAveragePooling1D": ("keepdims",),
    "GlobalMaxPooling2D": ("keepdims",),
    "BatchNormalization": ("axis", "epsilon", "center", "scale"),
    "Normalization": ("axis", "mean", "variance"),
    "Rescaling": ("scale", "offset"),
    "Resizing": ("height", "width"),
    "ZeroPadding2D": ("padding",),
    "Reshape": ("target_shape",),
    "Concatenate": ("axis",),
    "Activation": ("activation",),
    "Dropout": ("rate",),
    "MultiHeadAttention": ("num_heads", "key_dim"),
    "LayerNormalization": ("axis", "epsilon"),
    **dict.fromkeys(
        ("InputLayer", "Identity", "Flatten", "PositionBias", *ARITHMETIC, *MODELS), ()
    ),
}
# A layer that has one of these settings must have it at one of these values.
_REQUIRED: dict[str, tuple[object, ...]] = {
    "data_format": ("channels_last", None),
    "dilation_rate": ([1, 1],),
    "groups": (1,),
    "invert": (False,),
    "lora_rank": (None,),
    "quantization_config": (None,),
    "crop_to_aspect_ratio": (False,),
    "pad_to_aspect_ratio": (False,),
    "rms_scaling": (False,),
    "use_gate": (False,),
}
_SYNONYMS = {
    "Model": "Functional",
    "Convolution2D": "Conv2D",
    "MaxPool": "MaxPooling2D",
    "Divide": "TrueDivide",
    "SyncBatchNormalization": "BatchNormalization",
    "BatchNormalizationV1": "BatchNormalization",
    "RandomCrop": "Resizing",
    # What Keras 2 recorded when TensorFlow's functions were applied to a layer's output.
    **dict.fromkeys(("math.add", "__operators__.add", "nn.bias_add", "AddV2"), "Add"),
    **dict.fromkeys(("math.subtract", "Sub"), "Subtract"),
    **dict.fromkeys(("math.multiply", "Mul"), "Multiply"),
    **dict.fromkeys(("math.truediv", "math.divide", "RealDiv"), "TrueDivide"),
    **{"nn.relu": "Relu", "nn.relu6": "Relu6", "nn.softmax": "Softmax", "math.sigmoid": "Sigmoid"},
}
_ONLY_IN_TRAINING = {"SpatialDropout2D", "GaussianDropout", "GaussianNoise", "AlphaDropout"}
_ONLY_IN_TRAINING |= {"ActivityRegularization", "RandAugment", "AugMix", "CutMix", "MixUp"}
_ONLY_IN_TRAINING |= {
    f"Random{change}"
    for change in (
        *("Flip", "Rotation", "Zoom", "Translation", "Shear", "Perspective", "ElasticTransform"),
        *("Contrast", "Brightness", "Hue", "Saturation", "Sharpness", "ColorJitter", "Grayscale"),
        *("ColorDegeneration", "Posterization", "Invert", "Erasing", "GaussianBlur"),
        *("Height", "Width"),
    )
}


def normalize(kind: str, config: Settings) -> tuple[str, Settings]:
    """A layer as Keras 3 would state it. A `ValueError` says what is unsupported."""
    if kind == "TFOpLambda":
        kind = config["function"]
    elif kind == "TensorFlowOpLayer":
        kind = config["node_def"]["op"]
    kind = kind.removeprefix("omniflex_edge>")
    kind = _SYNONYMS.get(kind, kind)
    if kind in _ONLY_IN_TRAINING:
        return "Identity", {}
    if kind in ("ReLU", "Relu", "Relu6", "Softmax", "Sigmoid"):
        return "Activation", {"activation": _activation({"class_name": kind, "config": config})}
    if kind not in _KEPT:
        raise ValueError(printable(kind))
    required = _REQUIRED | (_attention(config) if kind == "MultiHeadAttention" else {})
    if kind == "LayerNormalization":
        required |= {"epsilon": (LAYER_NORM_EPSILON,), "center": (True,), "scale": (True,)}
    for key in required.keys() & config.keys():
        if plain(config[key]) not in required[key]:
            raise ValueError(f"{kind} with {key}={printable(config[key])}")
    settings = {key: config[key] for key in _KEPT[kind] if key in config}
    if "activation" in settings:
        settings["activation"] = _activation(settings["activation"])
    if kind == "BatchNormalization" and isinstance(settings["axis"], list):
        (settings["axis"],) = settings["axis"]
    return kind, {key: plain(value) for key, value in settings.items()}


def weight_counts(kind: str, settings: Settings) -> tuple[int, int]:
    """How many of a layer's weights training can learn, and how many come after those."""
    match kind:
        case "Conv2D" | "DepthwiseConv2D" | "Dense" | "SeparableConv2D":
            return 1 + (kind == "SeparableConv2D") + bool(settings["use_bias"]), 0
        case "BatchNormalization":
            return bool(settings["scale"]) + bool(settings["center"]), 2
        case "Normalization":
            return 0, 3 * (settings.get("mean") is None)
    return {"PositionBias": 1, "MultiHeadAttention": 8, "LayerNormalization": 2}.get(kind, 0), 0


def _attention(config: Settings) -> dict[str, tuple[object, ...]]:
    required: dict[str, tuple[object, ...]] = {"use_bias": (True,), "output_shape": (None,)}
    return required | {
        "value_dim": (None, config["key_dim"]),
        "attention_axes": (None, [1], [1, 2]),
    }


def _activation(stored: Any) -> str:
    """An activation may be stored as its name, as a function or as a layer."""
    name = stored
    if isinstance(stored, dict):
        name, config = stored["class_name"].lower(), stored["config"]
        if name == "function":
            name = config
        elif name == "softmax" and config.get("axis", -1) not in (-1, [-1]):
            name = f"softmax over the axis {config['axis']}"
        elif name == "relu" and (config.get("negative_slope") or config.get("threshold")):
            name = "ReLU with a slope or a threshold"
        elif name == "relu" and (most := config.get("max_value")) is not None:
            name = "relu6" if plain(most) == 6 else f"ReLU with max_value={most}"
    name = "softmax" if name == "softmax_v2" else name or "linear"
    if name not in ACTIVATIONS:
        raise ValueError(f"the activation {printable(name)}")
    return name


def plain(value: Any) -> Any:
    """Numbers, words and lists of them. Keras wraps tuples and arrays in objects."""
    if isinstance(value, dict):
        if value["class_name"] == "__tuple__":
            return plain(value["items"] if "items" in value else value["config"]["value"])
        if value["class_name"] in ("__numpy__", "__tensor__"):
            return plain(value["config"]["value"])
        raise ValueError(f"a setting that is a {printable(value['class_name'])} object")
    return [plain(item) for item in value] if isinstance(value, list) else value
