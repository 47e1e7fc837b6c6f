"""The Keras layers that can be imported, under one name each and with only their plain settings.

Every setting in a file is implemented, required to have one value, or known to be harmless.
Any other is refused by name.
"""

import math
import re
from typing import Any

import numpy as np

from omniflex_edge.importers.refusals import printable

Settings = dict[str, Any]

MODELS = ("Functional", "Sequential")
ARITHMETIC = ("Add", "Subtract", "Multiply", "TrueDivide")
MERGES = (*ARITHMETIC, "Average", "Maximum", "Minimum", "Power", "Concatenate", "Stack")

_CONVOLUTION = (
    "kernel_size",
    "strides",
    "padding",
    "dilation_rate",
    "groups",
    "activation",
    "use_bias",
)
_POOL = ("pool_size", "strides", "padding")
_IN_1D_AND_2D = {
    "Conv{}D": ("filters", *_CONVOLUTION),
    "DepthwiseConv{}D": ("depth_multiplier", *_CONVOLUTION),
    "SeparableConv{}D": ("filters", "depth_multiplier", *_CONVOLUTION),
    "Conv{}DTranspose": ("filters", "output_padding", *_CONVOLUTION),
    "MaxPooling{}D": _POOL,
    "AveragePooling{}D": _POOL,
    "GlobalAveragePooling{}D": ("keepdims",),
    "GlobalMaxPooling{}D": ("keepdims",),
    "ZeroPadding{}D": ("padding",),
    "Cropping{}D": ("cropping",),
    "UpSampling{}D": ("size", "interpolation"),
}
_KEPT: dict[str, tuple[str, ...]] = {
    **{kind.format(rank): kept for kind, kept in _IN_1D_AND_2D.items() for rank in (1, 2)},
    "Dense": ("units", "activation", "use_bias"),
    "EinsumDense": ("equation", "output_shape", "bias_axes", "activation"),
    "BatchNormalization": ("axis", "epsilon", "center", "scale"),
    "Normalization": ("axis", "mean", "variance"),
    "Rescaling": ("scale", "offset"),
    "Resizing": ("height", "width", "interpolation", "antialias"),
    "Reshape": ("target_shape", "newshape"),
    "Permute": ("dims",),
    "RepeatVector": ("n",),
    "PReLU": ("shared_axes",),
    "Activation": ("activation",),
    "Dropout": ("rate",),
    "TopTokens": ("count",),
    "MultiHeadAttention": ("num_heads", "key_dim", "value_dim", "use_bias", "attention_axes"),
    "LayerNormalization": ("axis", "epsilon", "center", "scale"),
    **dict.fromkeys(("InputLayer", "Identity", "Flatten", "PositionBias", *MERGES, *MODELS), ()),
    # These are functions of `keras.ops`.
    **dict.fromkeys(("Concatenate", "Stack", "ExpandDims", "Squeeze", "Take"), ("axis",)),
    **dict.fromkeys(("Mean", "Sum", "Max", "Min"), ("axis", "keepdims")),
    **dict.fromkeys(("Repeat", "Tile"), ("repeats", "axis")),
    **dict.fromkeys(("GetItem", "Negative", "Matmul"), ()),
    "Einsum": ("subscripts",),
    "Transpose": ("axes",),
    "Split": ("indices_or_sections", "axis"),
    "Pad": ("pad_width", "mode"),
}
# A layer that has one of these settings must have it at one of these values.
_REQUIRED: dict[str, tuple[object, ...]] = {
    "data_format": ("channels_last", None),
    "initial": (None,),
    "default_value": (0,),
    "invert": (False,),
    "lora_rank": (None,),
    "quantization_config": (None,),
    "gptq_unpacked_column_size": (None,),
    "crop_to_aspect_ratio": (False,),
    "pad_to_aspect_ratio": (False,),
    "rms_scaling": (False,),
    "use_gate": (False,),
    "sparse": (False,),
    "ragged": (False,),
    "adjustment": (None,),
    "sliding_window": (None,),
    "output_shape": (None,),
}
# These act only in training, on a picture of another size, or on how a layer is built.
_HARMLESS = {"name", "trainable", "autocast", "dynamic", "seed", "rng_type", "optional"}
_HARMLESS |= {"batch_shape", "batch_input_shape", "build_input_shape", "lora_alpha"}
_HARMLESS |= {"momentum", "synchronized", "fused", "virtual_batch_size"}
_HARMLESS |= {"renorm", "renorm_clipping", "renorm_momentum", "noise_shape", "dropout"}
_HARMLESS |= {"fill_mode", "fill_value", "flash_attention"}
_HARMLESS |= {"query_shape", "key_shape", "value_shape"}
_HARMLESS |= {"layers", "input_layers", "output_layers", "function", "node_def", "constants"}
TRAINING_OBJECTS = ("_initializer", "_regularizer", "_constraint")
FLOAT_POLICIES = ("float16", "bfloat16", "float32", "float64", "mixed_float16", "mixed_bfloat16")
_ACTIVATION_NAMES = {None: "linear", "softmax_v2": "softmax", "silu": "swish", "exponential": "exp"}
_ACTIVATION_NAMES |= {"hard_silu": "hard_swish", "absolute": "abs", "leaky_re_lu": "leaky_relu"}
_ACTIVATION_NAMES |= {"re_lu": "relu", "soft_sign": "softsign", "soft_plus": "softplus"}
_ACTIVATION_LAYERS = {
    "ReLU": ("max_value", "negative_slope", "threshold"),
    **dict.fromkeys(("LeakyReLU", "LeakyRelu", "ELU", "Elu", "Celu"), ("negative_slope", "alpha")),
    **dict.fromkeys(("Softmax", "LogSoftmax"), ("axis",)),
    "Gelu": ("approximate",),
    "Clip": ("x_min", "x_max"),
    "Threshold": ("threshold",),
    **dict.fromkeys(("Relu", "Relu6", "Sigmoid", "Tanh", "Silu", "HardSilu", "HardSigmoid"), ()),
    **dict.fromkeys(("Selu", "Softplus", "Softsign", "LogSigmoid", "Erf", "Exp", "Log"), ()),
    **dict.fromkeys(("Sqrt", "Rsqrt", "Reciprocal", "Absolute", "Square", "Sin", "Cos"), ()),
}
_SYNONYMS = {
    "Model": "Functional",
    "Convolution2D": "Conv2D",
    "MaxPool": "MaxPooling2D",
    "AveragePool": "AveragePooling2D",
    "Divide": "TrueDivide",
    "Abs": "Absolute",
    "SyncBatchNormalization": "BatchNormalization",
    "BatchNormalizationV1": "BatchNormalization",
    # What Keras 2 recorded when TensorFlow's functions were applied to a layer's output.
    **dict.fromkeys(("math.add", "__operators__.add", "nn.bias_add", "AddV2"), "Add"),
    **dict.fromkeys(("math.subtract", "Sub"), "Subtract"),
    **dict.fromkeys(("math.multiply", "Mul"), "Multiply"),
    **dict.fromkeys(("math.truediv", "math.divide", "RealDiv"), "TrueDivide"),
    **{"nn.relu": "Relu", "nn.relu6": "Relu6", "nn.softmax": "Softmax", "math.sigmoid": "Sigmoid"},
    **{"nn.silu": "Silu", "math.tanh": "Tanh"},
}
ONLY_IN_TRAINING = {
    "SpatialDropout1D",
    "SpatialDropout2D",
    "GaussianDropout",
    "GaussianNoise",
    "AlphaDropout",
}
ONLY_IN_TRAINING |= {"ActivityRegularization", "RandAugment", "AugMix", "CutMix", "MixUp"}
ONLY_IN_TRAINING |= {
    f"Random{change}"
    for change in (
        *("Flip", "Rotation", "Zoom", "Translation", "Shear", "Perspective", "ElasticTransform"),
        *("Contrast", "Brightness", "Hue", "Saturation", "Sharpness", "ColorJitter", "Grayscale"),
        *("ColorDegeneration", "Posterization", "Invert", "Erasing", "GaussianBlur"),
        *("Height", "Width"),
    )
}


def normalize(kind: str, config: Settings, version: tuple[int, ...]) -> tuple[str, Settings]:
    """A layer as Keras 3 would state it. A `ValueError` says what is unsupported.

    `version` is that of the Keras that saved it.
    """
    if kind == "TFOpLambda":
        kind = config["function"]
    elif kind == "TensorFlowOpLayer":
        kind = config["node_def"]["op"]
    kind = kind.removeprefix("omniflex_edge>")
    kind = _SYNONYMS.get(kind, kind)
    if kind in ONLY_IN_TRAINING or (kind == "RandomCrop" and version >= (3, 8)):
        return "Identity", {}
    if kind == "RandomCrop":
        # Outside training, Keras scaled the picture's middle until 3.5, and then cut a corner.
        size = {key: config[key] for key in ("height", "width")}
        return (
            ("Resizing", size | {"crop_to_aspect_ratio": True, "interpolation": "bilinear"})
            if version < (3, 6)
            else (kind, size)
        )
    known = _KEPT.get(kind, _ACTIVATION_LAYERS.get(kind))
    if known is None:
        raise ValueError(printable(kind))
    for key, value in config.items():
        if key == "dtype":
            allowed = kind == "InputLayer" or policy(value) in FLOAT_POLICIES
        elif key in _REQUIRED and key not in known:
            allowed = not isinstance(value, dict) or value.get("class_name") == "__tuple__"
            allowed = allowed and plain(value) in _REQUIRED[key]
        else:
            allowed = key in known or key in _HARMLESS or key.endswith(TRAINING_OBJECTS)
        if not allowed:
            shown = policy(value) if key == "dtype" else value
            raise ValueError(f"{kind} with {printable(key)}={printable(shown)}")
    if kind in _ACTIVATION_LAYERS:
        return "Activation", {
            "activation": _activation({"class_name": kind, "config": config}, version)
        }
    settings = {key: config[key] for key in known if key in config}
    if "activation" in settings:
        settings["activation"] = _activation(settings["activation"], version)
    if kind == "BatchNormalization" and isinstance(settings["axis"], list):
        (settings["axis"],) = settings["axis"]
    return kind, {
        key: value if key == "activation" else plain(value) for key, value in settings.items()
    }


def weight_counts(kind: str, settings: Settings) -> tuple[int, int]:
    """How many of a layer's weights training can learn, and how many come after those."""
    match kind:
        case _ if "use_bias" in settings and kind != "MultiHeadAttention":
            return 1 + kind.startswith("Separable") + bool(settings["use_bias"]), 0
        case "BatchNormalization" | "LayerNormalization":
            return bool(settings["scale"]) + bool(settings["center"]), 2 * kind.startswith("Batch")
        case "EinsumDense":
            return 1 + bool(settings["bias_axes"]), 0
        case "MultiHeadAttention":
            return 8 if settings["use_bias"] else 4, 0
        case "Normalization":
            return 0, 3 * (settings.get("mean") is None)
    return int(kind in ("PositionBias", "PReLU")), 0


def policy(dtype: Any) -> str:
    """The name of a layer's dtype policy, such as `float32` or `int8_from_float32`."""
    if not isinstance(dtype, dict):
        return dtype or "float32"
    config = dtype["config"]
    if "mode" in config:
        return f"{config['mode']}_from_{config.get('source_name')}"
    return config.get("name", dtype["class_name"])


def snake_case(name: str) -> str:
    """As Keras names a class's instances."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _activation(stored: Any, version: tuple[int, ...]) -> tuple[str, Settings]:
    """Its function and that one's settings. It may be stored as a name, a function or a layer."""
    name, config = stored, Settings()
    if isinstance(stored, dict):
        name, config = snake_case(stored["class_name"]), stored["config"]
        name, config = (config, {}) if name == "function" else (name, config)
    name = _ACTIVATION_NAMES.get(name, name)
    s = {key: plain(value) for key, value in config.items() if key != "dtype" and value is not None}
    slope = s.get("negative_slope", s.get("alpha", s.get("threshold")))
    match name:
        case "relu" if s.get("threshold") or (slope and "max_value" in s):
            return "ReLU with a threshold, or with both a slope and a maximum", {}
        case "relu" if not slope:
            return "clip", {"low": 0, "high": s.get("max_value", math.inf)}
        case "clip" | "hard_tanh":
            return "clip", {"low": s.get("x_min", -1), "high": s.get("x_max", 1)}
        case "relu" | "leaky_relu" | "elu" | "celu" | "threshold" if slope is not None:
            return "leaky_relu" if name == "relu" else name, {"alpha": slope}
        case "softmax" | "log_softmax":
            return name, {"axis": np.ravel(s.get("axis", -1)).item()}
        case "hard_sigmoid" if version < (3,):
            return name, {"alpha": 0.2}
        case "gelu" if s.get("approximate"):
            return "gelu_tanh", {}
        case "square":
            return "power", {"alpha": 2}
    return name, {}


def plain(value: Any) -> Any:
    """Numbers, words and lists of them. Keras wraps tuples and arrays in objects."""
    if isinstance(value, dict):
        if value["class_name"] == "__tuple__":
            return plain(value["items"] if "items" in value else value["config"]["value"])
        if value["class_name"] in ("__numpy__", "__tensor__"):
            return plain(value["config"]["value"])
        if value["class_name"] == "__slice__":
            return slice(*(value["config"][end] for end in ("start", "stop", "step")))
        if value["class_name"] == "__ellipsis__":
            return ...
        raise ValueError(f"a setting that is a {printable(value['class_name'])} object")
    return [plain(item) for item in value] if isinstance(value, list) else value
