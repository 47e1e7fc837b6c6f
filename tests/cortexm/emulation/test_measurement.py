import shutil

import pytest

from omniflex_edge.backends.c import cost
from omniflex_edge.cortexm import targets
from omniflex_edge.cortexm.budget import BudgetOptions
from omniflex_edge.cortexm.emulation import measure, measurement, rows, with_qemu, with_unicorn
from omniflex_edge.models import paper
from omniflex_edge.support.errors import CheckFailedError, UnavailableError
from tests.backends.c import cases

IMAGES = cases.noise(cases.SMALL, 1)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return cases.write(cases.quantized(cases.SMALL), tmp_path_factory.mktemp("c"))


def edited(library, tmp_path, statement):
    """A copy whose entry point first runs a statement."""
    source = shutil.copytree(library, tmp_path / "c") / "model.c"
    first = "    const int8_t *const input = "
    text = source.read_text().replace(first, f"{statement}; {first}")
    source.write_text(text)
    return source.parent


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_known_instructions_and_stack_are_counted(tmp_path, small, core):
    """A loop of two instructions turns 10,000 times, and 100,000 more for a brighter pixel."""
    (tmp_path / "model.h").write_text(
        "#include <stdint.h>\n#define MODEL_WORKSPACE_BYTES 16\n#define MODEL_CLASSES 1\n"
        "int model_predict(const uint8_t *, void *, int32_t *);\n"
    )
    (tmp_path / "model.c").write_text(
        '#include "model.h"\nint model_predict(const uint8_t *image, void *work, int32_t *out) {\n'
        "    volatile int32_t deep[250]; uint32_t turns = 10000 + 100000 * *image;\n"
        '    __asm__ volatile("1: subs %0, #1\\n bne 1b" : "+r"(turns) : : "cc");\n'
        "    (void)work; deep[turns] = 1; *out = deep[turns]; return 0; }\n"
    )
    built = cases.firmware(tmp_path, core)
    short, long = (measurement.emulate(built, pixel, small.graph) for pixel in (b"\0", b"\1"))
    assert 20_000 < short.instructions < 20_040
    assert long.instructions - short.instructions == 200_000
    assert 1000 <= short.stack_bytes <= 1032


def test_rows_hold_what_was_measured(library):
    cases.need("qemu-system-arm")
    parts = [targets.load(name) for name in ("rp2040", "nrf52840", "stm32h743", "apollo510")]
    m0, m4, m7, m55 = found = rows.budget(library, IMAGES, parts, BudgetOptions()).rows
    for row in found:
        run = measure(library, row.core, IMAGES)
        assert (row.engine, row.fits, row.sources.instructions) == ("c", True, "emulated")
        assert row.ram_bytes == IMAGES.size + run.workspace_bytes + run.stack_bytes
        assert list(row.stages) == list(m0.stages) and len(row.stages) > 3
        assert sum(row.stages.values()) == row.instructions
    assert m0.instructions > m4.instructions > m55.instructions
    assert m0.cycles > m4.cycles > m7.cycles > m55.cycles
    assert sum(m55.stage_cycles.values()) == m55.cycles
    assert m55.stages["head"] < m4.stages["head"] * 1.5


def test_without_qemu_helium_has_sizes_but_no_time(library, monkeypatch):
    cases.need("qemu-system-arm")
    emulated = measure(library, "cortex-m55", IMAGES)
    monkeypatch.setattr(with_qemu, "executable", lambda: None)
    (row,) = rows.budget(library, IMAGES, [targets.load("apollo510")], BudgetOptions()).rows
    assert (row.instructions, row.latency_ms, row.sources.latency) == (None, None, "unknown")
    assert row.flash_bytes == emulated.flash_bytes
    assert emulated.ram_bytes <= row.ram_bytes < emulated.ram_bytes + 2048
    assert "qemu-system-arm" in " ".join(row.notes)


def test_results_are_cached_until_a_source_or_image_changes(library, tmp_path, monkeypatch):
    first = measure(library, "cortex-m4", IMAGES)

    def build(*_, **__):
        raise LookupError

    monkeypatch.setattr(measurement, "build", build)
    assert measure(shutil.copytree(library, tmp_path / "moved"), "cortex-m4", IMAGES) == first
    assert measure(library, "cortex-m33", IMAGES).instructions == first.instructions
    for folder, images in ((edited(library, tmp_path, ""), IMAGES), (library, IMAGES // 2)):
        with pytest.raises(LookupError):
            measure(folder, "cortex-m4", images)


def test_a_damaged_cache_is_measured_again(library, tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIFLEX_EDGE_CACHE", str(tmp_path))
    first = measure(library, "cortex-m4", IMAGES)
    (entry,) = (tmp_path / "measurements").iterdir()
    entry.write_text('{"format_version": 1, "co')
    assert measure(library, "cortex-m4", IMAGES) == first


def test_the_users_compiler_is_used_and_named(library):
    cases.need(cases.GCC)
    packaged, own = (measure(library, "cortex-m4", IMAGES, cc) for cc in (None, cases.GCC))
    assert "ziglang" in packaged.compiler and cases.GCC in own.compiler
    assert own.instructions != packaged.instructions


@pytest.mark.parametrize(("cc", "cause"), [("no-such-cc", "not found"), ("gcc", "not Cortex-M")])
def test_an_unsuitable_compiler_is_refused(library, cc, cause):
    cases.need("gcc")
    with pytest.raises(UnavailableError, match=cause):
        measure(library, "cortex-m4", IMAGES, cc)


@pytest.mark.parametrize(
    ("core", "statement", "cause"),
    [
        ("cortex-m4", "++image", "differ"),
        ("cortex-m4", "((char *)workspace)[WORKSPACE_BYTES] = 0", "past its workspace"),
        ("cortex-m4", "__builtin_trap()", "crashed"),
        ("cortex-m4", 'for (;;) __asm__ volatile("")', "did not return"),
        ("cortex-m55", "((char *)workspace)[WORKSPACE_BYTES] = 0", "past its workspace"),
        ("cortex-m55", "__builtin_trap()", "crashed"),
    ],
)
def test_a_faulty_library_gives_no_figures(library, tmp_path, core, statement, cause):
    cases.need_emulator(core)
    with pytest.raises(CheckFailedError, match=cause):
        measure(edited(library, tmp_path, statement), core, IMAGES)


def test_the_papers_largest_models_stay_within_the_limit_of_a_run():
    for setup in paper.SETUPS.values():
        graph = setup.spec("hybrid").folded_graph
        needed = cost.estimate(graph, "cortex-m0plus").instructions
        assert 10 * needed < measurement.instruction_limit(cost.layout_of(graph, "portable").graph)


def test_progress_adds_up_to_the_count(library, tmp_path):
    built = cases.firmware(shutil.copytree(library, tmp_path / "c"), "cortex-m4")
    steps = []
    run = with_unicorn.run(built, IMAGES.tobytes(), 10**9, steps.append)
    assert sum(steps) == run.instructions
