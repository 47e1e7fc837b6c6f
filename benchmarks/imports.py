"""Public model files as C libraries: their errors, and their cost beside TFLite Micro's.

OMNIFLEX_EDGE_SHARED names the folder with the files and the pictures. Arguments choose some files
by name. Each is exported as a user would, and checked on other inputs against LiteRT or
onnxruntime, which are called directly. Exits 1 on a missed bar.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image
from scipy.ndimage import gaussian_filter

import omniflex_edge
from omniflex_edge import datasets
from omniflex_edge.graph import Graph, Network, ops
from omniflex_edge.reports.tables import Table, to_terminal
from omniflex_edge.support.units import format_count, format_size

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
MOST_ERROR, KERNELS_DIFFER, PART = 0.2, 1.5, "stm32f446"
CALIBRATING, CHECKING = 200, 100


class Case(NamedTuple):
    inputs: str
    """A folder of pictures, `mnist`, or `spectra` for smooth noise, as there is no audio."""
    low: float = 0
    high: float = 1
    agreement: float | None = None
    """The bar for a classifier. Other files are exported as raw models."""
    normalization: dict = {}  # noqa: RUF012
    most: tuple = ()
    """Bars for its cycles and RAM. Such a model is also sent through the stock converter."""


FLOWERS, SIGNS, CHESS = "photos/flowers", "photos/signs", "boxes/chess"
CASES = {
    "../tflm/models/mlperf-ad.tflite": Case("spectra", -60, 0),
    "mlperf-streaming.tflite": Case("spectra", 0, 0.9),
    "sine.tflite": Case("spectra", 0, 2 * np.pi),
    "nuts-fomo.tflite": Case(CHESS),
    "mcunet-detector.tflite": Case(FLOWERS, -1, 1),
    "mcunet-vww.tflite": Case(FLOWERS, -1, 1),
    "mnist-float.tflite": Case("mnist"),
    "mobilenet-uint8.tflite": Case(FLOWERS, -1, 1),
    "fastestdet.onnx": Case(FLOWERS),
    "signs-qdq.onnx": Case(SIGNS),
    "signs.onnx": Case(SIGNS, agreement=98),
    "signs-opset13.onnx": Case(SIGNS, agreement=98),
    "flowers-mobilenetv3.onnx": Case(FLOWERS, agreement=94, normalization=IMAGENET),
    "mnist-vit.onnx": Case("mnist", agreement=98, most=(7e6, 24 * 1024)),
}


def litert(path, kernels=OpResolverType.AUTO):
    """The input's shape, and a function from one sample to its real outputs."""
    runtime = Interpreter(str(path), experimental_op_resolver_type=kernels)
    runtime.allocate_tensors()
    (end,) = runtime.get_input_details()

    def run(x):
        scale, zero = end["quantization"]
        if scale:
            limits = np.iinfo(end["dtype"])
            x = np.clip(np.round(x / scale) + zero, limits.min, limits.max)
        runtime.set_tensor(end["index"], x[None].astype(end["dtype"]))
        runtime.invoke()
        ends = [(e["index"], *e["quantization"]) for e in runtime.get_output_details()]
        return [(runtime.get_tensor(at) - float(zero)) * (scale or 1) for at, scale, zero in ends]

    return tuple(end["shape"][1:]), run


def onnx(path):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    (end,) = session.get_inputs()
    return tuple(end.shape[1:]), lambda x: session.run(None, {end.name: x[None]})


def natural_inputs(case, shape, shared, part, count):
    generator, planar = np.random.default_rng(part == "test"), shape[0] in (1, 3)
    if case.inputs == "spectra":
        noise = gaussian_filter(generator.normal(size=(count, *shape)), (0, *[2] * len(shape)))
        shares = np.clip(0.5 + noise / noise.std() / 6, 0, 1)
    elif case.inputs == "mnist":
        shares = getattr(datasets.load("mnist", shared / "data"), part).shuffled(count).floats()
    else:
        files = sorted((shared / case.inputs / part).glob("*/*"))
        files = [file for file in files if file.suffix != ".txt"]
        *size, channels = (*shape[1:], shape[0]) if planar else shape
        pictures = (
            Image.open(files[at]).convert("RGB" if channels == 3 else "L")
            for at in generator.permutation(len(files))[:count]
        )
        shares = np.array([each.resize(size[::-1], Image.BILINEAR) for each in pictures]) / 255
        shares = (shares - case.normalization.get("mean", 0)) / case.normalization.get("std", 1)
        shares = shares.transpose(0, 3, 1, 2) if planar and channels == 3 else shares
    return (case.low + (case.high - case.low) * shares).reshape(-1, *shape).astype(np.float32)


def outputs_of(run, inputs):
    return [np.reshape(each, (len(inputs), -1)) for each in zip(*map(run, inputs), strict=True)]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def check(path, case, shared, folder):
    """The bundle, its error in words, and whether that meets the bar."""
    shape, run = (onnx if path.suffix == ".onnx" else litert)(path)
    test = natural_inputs(case, shape, shared, "test", 10_000 if case.agreement else CHECKING)
    np.save(folder / "test.npy", test)
    given = {"dataset": shared / case.inputs, **(case.normalization or {"pixel_range": "0..1"})}
    if case.inputs == "mnist":
        given |= {"dataset": "mnist", "data_dir": shared / "data"}
    if not case.agreement:
        given = {"task": "raw", "calibration": folder / "train.npy"}
        np.save(given["calibration"], natural_inputs(case, shape, shared, "train", CALIBRATING))
    bundle = omniflex_edge.export(
        weights=path, format="c", out=folder / "bundle", allow_poor=True, **given
    )
    omniflex_edge.predict(bundle, folder / "test.npy", save_output=folder / "found.npz")
    found = [each.reshape(len(test), -1) for each in np.load(folder / "found.npz").values()]
    expected = outputs_of(run, test)
    if case.agreement:
        kept = 100 * np.mean(found[0].argmax(1) == expected[0].argmax(1))
        return bundle, f"{kept:.1f}% of {len(test)} answers kept", kept >= case.agreement
    plain, is_quantized = expected, bool(bundle.model().network.quantization)
    if is_quantized and path.suffix == ".tflite":
        plain = outputs_of(litert(path, OpResolverType.BUILTIN_REF)[1], test)
    shares, met = [], True
    for ours, theirs, other, end in zip(
        found, expected, plain, bundle.manifest.artifacts["c"].outputs, strict=True
    ):
        error, spread = rms(ours - theirs), rms(theirs - theirs.mean(0))
        shares.append(f"{error / spread:.1%}")
        limits = MOST_ERROR * spread, KERNELS_DIFFER * rms(other - theirs), end.scale * is_quantized
        met &= error <= max(limits)
    return bundle, f"{', '.join(shares)} of the spread", met


def through_stock_converter(bundle, case, shared, path):
    """TFLite Micro lacks GELU, so a hard swish stands in for it."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    from omniflex_edge.backends.tensorflow import stock
    from omniflex_edge.backends.tensorflow.framework import tf

    network, cheap = bundle.model().served, {"op": ops.Table(function="hard_swish")}
    nodes = [n.model_copy(update=cheap) if n.op.kind == "table" else n for n in network.graph.nodes]
    graph = Graph(inputs=network.graph.inputs, nodes=nodes, outputs=network.graph.outputs)
    model = stock.from_network(Network(graph, network.arrays), "stock")
    samples = natural_inputs(case, shape := model.input_shape[1:], shared, "train", CALIBRATING)
    fixed = tf.function(model).get_concrete_function(tf.TensorSpec((1, *shape)))
    frozen = convert_variables_to_constants_v2(fixed)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x[None]] for x in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


def cost(artifact, engine):
    (row,) = omniflex_edge.budget(artifact, engine=engine, target=PART).rows
    return row.cycles, row.ram_bytes, row.flash_bytes


def shown(figures):
    forms = format_count, format_size, format_size
    return [form(each) if each else "-" for form, each in zip(forms, figures, strict=True)]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([Path(name).stem for name in CASES]))
@click.option("--keep", type=Path, help="A folder in which the bundles stay.")
def main(names, keep):
    if not (shared := os.environ.get("OMNIFLEX_EDGE_SHARED")):
        print("Skipped the imports: OMNIFLEX_EDGE_SHARED is not set.")
        return
    rows, missed = [], []
    for name, case in CASES.items():
        path = Path(shared, "imports", name)
        if names and path.stem not in names:
            continue
        with tempfile.TemporaryDirectory() as temporary:
            (folder := Path(keep or temporary, path.stem)).mkdir(parents=True, exist_ok=True)
            bundle, error, met = check(path, case, Path(shared), folder)
            ours, theirs = cost(bundle.path, "c"), (None,) * 3
            if "tflite" in bundle.manifest.artifacts:
                theirs = cost(path, "tflm")
            elif case.most:
                stock = through_stock_converter(bundle, case, Path(shared), folder / "stock.tflite")
                theirs = cost(stock, "tflm")
        rows.append((path.name, error, *shown(ours), *shown(theirs)))
        missed += [f"{path.name}: {error}"] * (not met)
        for what, own, most in zip(("cycles", "RAM"), ours, case.most, strict=False):
            missed += [f"{path.name}: {what} within {most:,.0f}"] * (own > most)
        for what, own, other in zip(("cycles", "RAM"), ours, theirs, strict=False):
            missed += [f"{path.name}: less {what} than TFLite Micro"] * bool(other and own >= other)
    columns = ("file", "error", ">cycles", ">RAM", ">flash", ">TFLM cycles", ">RAM", ">flash")
    note = "Ours are emulated at zero wait states. TFLite Micro's are estimates, for int8 files."
    print(to_terminal([Table("On a Cortex-M4", columns, rows, [note])]))
    for miss in missed:
        print(f"MISSED by {miss}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
