"""Options and output that the commands share. Nothing heavy is imported here."""

import functools
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from omniflex_edge.support.errors import OmniflexError, PoorModelError

if TYPE_CHECKING:
    from omniflex_edge.reports.tables import Table

Command = Callable[..., Any]
MODEL = click.Choice(["omnivig", "flexivit", "hybrid"], case_sensitive=False)
ANY_MODEL = click.Choice([*MODEL.choices, "plain"], case_sensitive=False)
KEEP_BY = click.Choice(["contrast", "grid"])
FUSION = click.Choice(["sum", "weighted", "gated"], case_sensitive=False)
MATCHED_HELP = "Widen flexivit until it has as many parameters as the hybrid."
DATASET_HELP = (
    "digits (the default), usps, mnist, fashion-mnist, svhn, cifar10, cifar100, stl10, "
    "an .npz file, or a folder or .zip with a folder of pictures per class, or with boxes around "
    "objects (YOLO, Pascal VOC, COCO, Edge Impulse)."
)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda f, option: option(f), options[::-1], command)


data_dir_option = click.option(
    "--data-dir", metavar="DIR", help="Where datasets are kept.  [env: OMNIFLEX_EDGE_DATA]"
)
data_options = _together(
    data_dir_option,
    click.option("--size", metavar="HxW", help="Scale the pictures to this height and width."),
    click.option("--gray", is_flag=True, help="Convert the pictures to gray."),
    click.option("--crop", is_flag=True, help="Cut the pictures' centre out, and do not stretch."),
)
teacher_options = _together(
    click.option(
        "--unlabelled",
        metavar="DIR",
        help="A folder or .zip of more pictures, for a teacher to label.",
    ),
    click.option(
        "--teacher",
        metavar="NAME|DIR",
        help="A DINOv2 model on Hugging Face or in a folder.  [default: facebook/dinov2-small]",
    ),
)
run_options = _together(
    data_options,
    teacher_options,
    click.option(
        "--seed", type=int, help="Sets the first weights and the data order.  [default: 0]"
    ),
    click.option("--epochs", type=int, help="Passes over the data.  [default: the recipe's]"),
    click.option(
        "--backbone",
        metavar="NAME|FILE|none",
        help="A pretrained network in place of the stem, such as mobilenet-v1-0.25 or a Keras "
        "file. NAME:7 cuts it after block 7.",
    ),
    click.option(
        "--stem",
        metavar="LAYER,...",
        help="Such as 16x3s2,32x3s2 (channels x kernel s stride). Other layers: dw3s1 (depthwise), "
        "max2s2, avg2s2, dense64, add2 (a skip over two layers). Endings: :linear, :relu6, :bn, "
        ":valid.",
    ),
    click.option("--width", type=int, help="Channels that the stem or backbone ends in."),
    click.option(
        "--stride", type=int, help="The side of a detector's cells.  [default: by the objects]"
    ),
    click.option("--heads", type=int, help="Attention heads.  [default: 4]"),
    click.option("--position", is_flag=True, help="Add a learned bias for each position."),
    click.option("--fusion", type=FUSION, help="How the hybrid joins branches.  [default: sum]"),
    click.option("--window", type=int, help="The graph's neighbourhood: 3, 5 or 7.  [default: 3]"),
    click.option("--depth", type=int, help="Layers stacked on the feature map.  [default: 1]"),
    click.option(
        "--patch",
        metavar="P,...",
        help="Begin the stem with patches of this size. With several, one model learns them all, "
        "and export --weights RUN --patch P chooses one.",
    ),
    click.option("--keep", metavar="K", type=int, help="Give attention only K tokens."),
    click.option("--keep-by", type=KEEP_BY, help="How they are chosen.  [default: contrast]"),
    click.option("--matched", is_flag=True, help=MATCHED_HELP),
    click.option(
        "--recipe",
        type=click.Choice(["paper", "tuned"]),
        help="How to train.  [default: tuned for a folder or a backbone, else paper]",
    ),
    click.option(
        "--mirror/--no-mirror",
        default=None,
        help="Whether to train on mirrored pictures too.  [default: if it is known to be safe]",
    ),
    click.option("--runs-dir", metavar="DIR", help="Where runs are stored.  [default: runs]"),
)
target_option = click.option(
    "--target",
    metavar="T",
    multiple=True,
    help="A part or a TOML file; repeatable.  [default: all]",
)
out_option = click.option(
    "--out", metavar="DIR", default="profiles", show_default=True, help="Where the reports go."
)
allow_poor_option = click.option(
    "--allow-poor", is_flag=True, help="Exit 0 although the model fails its quality check."
)
sample_pictures_option = click.option(
    "--sample-pictures", is_flag=True, help="Put real test pictures into the self-test and samples."
)
optimize_option = click.option(
    "--optimize",
    type=click.Choice(["balanced", "speed"], case_sensitive=False),
    help="speed spends flash and RAM on fewer cycles, on Cortex-M4, M7 and M33. The outputs are "
    "the same.  [default: export keeps the bundle's, or balanced; fit takes speed if it fits]",
)
cc_option = click.option(
    "--cc", metavar="COMPILER", help="Cross-compile the C with this arm-none-eabi-gcc or clang."
)
timing_options = _together(
    click.option(
        "--clock", metavar="MHZ", type=float, help="The clock.  [default: what its SDK sets]"
    ),
    click.option(
        "--frame",
        metavar="WxH:FORMAT",
        help="Include the conversion of a camera's frame, such as 320x240:rgb565-le.",
    ),
)


def command(function: Command) -> click.Command:
    """A command with `--json`, `--quiet` and `--verbose`. Notices go to stderr."""

    @functools.wraps(function)
    def with_logging(verbose: bool, quiet: bool, **arguments: Any) -> None:
        verbose = verbose or click.get_current_context().find_root().params.get("verbose", False)
        log, handler = logging.getLogger("omniflex_edge"), logging.StreamHandler()
        log.setLevel(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
        log.handlers, log.propagate = [handler], False
        function(**arguments)

    made = click.command()(with_logging)
    made.params += [
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."),
        click.Option(["-q", "--quiet"], is_flag=True, help="Show no progress or notices."),
        click.Option(["-v", "--verbose"], is_flag=True, help="Show the libraries' own logs."),
    ]
    return made


@contextmanager
def shown_anyway(
    function: Command, arguments: dict[str, Any], *errors: type[OmniflexError]
) -> Iterator[Any]:
    """Yield a call's result. On one of `errors`, or else a poor model, yield that and then fail."""
    caught = errors or (PoorModelError,)
    try:
        result = function(**arguments)
    except caught as error:
        yield error.report
        raise
    yield result


def show(as_json: bool, document: Any, tables: Iterable["Table"], **extra: object) -> None:
    """Print a record as JSON, with `extra` fields first, or else its tables."""
    from omniflex_edge.reports.tables import to_terminal

    if as_json:
        fields = document.model_dump(mode="json", by_alias=True) if document else {}
        click.echo(json.dumps(extra | fields, indent=2))
    else:
        click.echo(to_terminal(tables))
