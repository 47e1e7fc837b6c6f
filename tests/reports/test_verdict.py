import pytest

from omniflex_edge.reports import verdict
from tests.reports.html.examples import dense, gated, library, profiled, tflite, timed
from tests.tflite.sketch import Sketch


@pytest.mark.parametrize(
    ("rams", "tone", "headline"),
    [
        ([5000], "good", "Fits all 16 parts"),
        ([2**20], "warn", "Fits 2 of 16 parts"),
        ([2**30], "bad", "Does not fit any of the 16 parts"),
        ([None], "warn", "Whether it fits is unknown"),
        ([5000, 6000], "good", "Every Cortex-M export fits all 16 parts"),
        ([5000, None], "warn", "1 of 2 exports fits all 16 parts"),
        ([2**20, 2**30], "warn", "2 of 32 pairs of export and part fit"),
    ],
)
def test_the_headline_counts_what_is_known_to_fit(rams, tone, headline):
    found = verdict.of_budget(gated(*(library(f"{ram}/c", ram) for ram in rams)))
    assert (found.tone, found.headline) == (tone, headline)


def test_a_missed_gate_is_told_once_for_the_parts_that_share_it():
    report = gated(library(ram=5120), max_ram=4096)
    found = verdict.of_budget(report, report.failures)
    (line,) = found.lines
    assert found.tone == "bad"
    assert "rp2040, stm32f411" in line and line.endswith("by 1.0 KiB.")


def test_a_model_that_fits_but_gives_wrong_values_is_not_called_good():
    sketch = Sketch()
    sketch.softmax(sketch.input(1, 600))
    found = verdict.of_budget(tflite(sketch, parts=["nrf52840"]))
    assert (found.tone, found.headline) == ("warn", "Fits nrf52840")
    assert "wrong values" in found.lines[-1]


def test_an_operator_that_stops_the_model_is_named():
    found = verdict.of_budget(tflite(dense(then="GELU")))
    assert found.tone == "bad" and "GELU" in found.lines[-1]


def test_a_profile_names_the_fastest_format_and_owns_up_to_noise():
    slow = timed(warm=0.5)
    slow = slow.model_copy(update={"timing": slow.timing.model_copy(update={"noisy": True})})
    fastest, noise = verdict.of_profile(profiled(slow, timed(format="c", warm=0.25))).lines
    assert "as c int8: 0.25 ms" in fastest
    assert noise.startswith("1 of 2 timings were noisy")
