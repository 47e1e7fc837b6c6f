from dataclasses import replace

import pytest

from omniflex_edge.backends.c.cost import estimate
from omniflex_edge.cortexm.cores import CORES
from omniflex_edge.cortexm.emulation import measure
from omniflex_edge.cortexm.emulation.measurement import BUILT_FOR
from omniflex_edge.models import paper
from omniflex_edge.models.spec import MODELS
from omniflex_edge.support.errors import InputError
from tests.backends.c import cases

UNSEEN = [
    cases.spec_of("omnivig", (28, 28, 1), "16x3s2,32x3s2,64x3s1", 10, position=True),
    cases.spec_of("hybrid", (32, 24, 3), "8x5s2,24x3s2", 7, heads=2, position=True),
    paper.SETUPS["digits"].spec("flexivit"),
]


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("spec", UNSEEN, ids=lambda spec: spec.model)
def test_estimates_agree_with_emulation(tmp_path, spec, core):
    """If a change to the kernels breaks this, run benchmarks/fit_c_cost.py."""
    cases.need_emulator(core)
    folder = cases.write(cases.quantized(spec), tmp_path)
    found, guess = (
        measure(folder, core, cases.noise(spec, 1), extremes=False),
        estimate(spec.folded_graph, core),
    )
    assert guess.instructions == pytest.approx(found.instructions, rel=0.15)
    assert guess.cycles == (found.cycles and pytest.approx(found.cycles, rel=0.15))
    assert 0 <= guess.ram_bytes - found.ram_bytes < 512
    assert 0 <= guess.flash_bytes - found.flash_bytes < 6144


def test_cores_that_share_a_build_share_an_estimate():
    for core in CORES:
        own, shared = (estimate(UNSEEN[1].folded_graph, each) for each in (core, BUILT_FOR[core]))
        assert replace(own, cycles=None) == replace(shared, cycles=None)
    with pytest.raises(InputError, match="cortex-m85"):
        estimate(UNSEEN[1].folded_graph, "cortex-a53")


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4"])
def test_all_the_papers_models_need_under_256_kib(core):
    specs = [setup.spec(model) for setup in paper.SETUPS.values() for model in MODELS]
    assert max(estimate(spec.folded_graph, core).ram_bytes for spec in specs) < 256 * 1024
