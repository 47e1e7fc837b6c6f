import pytest

from omniflex_edge import InputError
from omniflex_edge.models import paper
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.models.weights import Weights

# The paper's Table 1: tokens, width, and millions of MACs in the graph and attention branches.
TABLE_1 = {
    "digits": (64, 32, 0.07, 2.10),
    "usps": (256, 32, 0.26, 20.97),
    "mnist": (784, 32, 0.80, 170.20),
    "fashion-mnist": (784, 64, 3.21, 366.08),
    "cifar10": (1024, 64, 4.19, 603.98),
    "svhn": (1024, 64, 4.19, 603.98),
    "cifar100": (1024, 128, 16.78, 1342.18),
    "stl10": (576, 32, 0.59, 94.37),
}


def create(**changes):
    fields = {"model": "hybrid", "input_shape": (8, 8, 1), "classes": 10, "stem": "32x3s1"}
    fields |= changes
    return ModelSpec.create(**fields | {"stem": parse_stem(fields["stem"])})


def test_all_24_parameter_counts_are_the_papers():
    assert len(paper.results()) == 24
    for (dataset, model), row in paper.results().items():
        assert paper.SETUPS[dataset].spec(model).parameters == row.params, (dataset, model)


@pytest.mark.parametrize("dataset", TABLE_1)
def test_macs_are_table_1(dataset):
    spec = paper.SETUPS[dataset].spec("hybrid")
    millions = [round(macs / 1e6, 2) for macs in (spec.macs.graph, spec.macs.attention)]
    assert (spec.tokens, spec.width, *millions) == TABLE_1[dataset]
    assert paper.SETUPS[dataset].spec("omnivig").macs.branches == spec.macs.graph
    assert paper.SETUPS[dataset].spec("flexivit").macs.branches == spec.macs.attention


def test_published_figures_belong_only_to_the_papers_architecture():
    assert paper.published("digits", create()).params == create().parameters
    assert paper.published("digits", create(heads=2)) is None
    assert paper.published("cats", create()) is None


def test_every_kind_of_layer_reads_back_from_its_text():
    text = "8x1x3s2x1:pad0.0.1.1:bn:relu6,dw3s1:valid,max2s2,avg3s1,4x1s1:linear,add2:linear,dense5"
    spec = create(stem=text, input_shape=(20, 20, 3))
    assert spec.stem_text == text
    assert ModelSpec.model_validate_json(spec.to_json()) == spec
    assert [spec.trunk.shapes[f"stem{index}"] for index in (0, 1, 2, 5, 6)] == [
        (10, 20, 8),
        (8, 18, 8),
        (4, 9, 8),
        (4, 9, 4),
        (1, 1, 5),
    ]


def test_a_stem_may_be_deep_and_wide():
    spec = create(model="omnivig", stem=",".join(["8x1s1", "dw3s1"] * 32 + ["1280x1s1"]))
    assert (len(spec.stem), spec.width) == (65, 1280)


def test_settings_without_weights_change_the_digest():
    stems = ("8x3s1,max2s2", "8x3s1,avg2s2", "8x3s1:relu6,max2s2", "8x3s1:valid,max2s2")
    arrays = Weights.random(create(stem=stems[0])).arrays
    assert len({Weights(create(stem=stem), arrays).digest for stem in stems}) == len(stems)


def test_a_stem_as_people_type_it():
    assert parse_stem(" 16X3S2 , 32x3s1") == parse_stem("16x3s2,32x3s1")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"stem": "32x3"}, "is not <channels>x<kernel>s<stride>"),
        ({"stem": ""}, "is not <channels>"),
        ({"stem": "32x3s0"}, "the stride of 32x3s0"),
        ({"stem": "4096x3s1"}, "the width of 4096x3s1"),
        ({"stem": "512x3s1"}, "attention takes at most 256"),
        ({"stem": "8x3s1,add2"}, "add2 needs 1 to 1"),
        ({"stem": "8x3s1,8x3s1:valid,add1"}, "combine values of the shapes"),
        ({"stem": "8x9s1:valid"}, "window is larger than the 8x8 map"),
        ({"stem": "8x3s1,max2s2:relu6"}, "cannot take :relu6"),
        ({"stem": "8x3s1:tanh"}, "has the option 'tanh'"),
        ({"classes": 1}, "number of classes"),
        ({"classes": 5000}, "number of classes"),
        ({"heads": 0}, "number of heads"),
        ({"input_shape": (4000, 3000, 3)}, "height"),
    ],
)
def test_impossible_shapes_name_the_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        create(**changes)


def test_too_many_tokens_suggests_a_stem_that_works():
    with pytest.raises(InputError, match="50,176 tokens") as refusal:
        create(input_shape=(224, 224, 3))
    cure = str(refusal.value).split("--stem ")[1].split(", or")[0]
    assert create(input_shape=(224, 224, 3), stem=cure).tokens <= 256
