import pytest

from omniflex_edge.profiling import machine


@pytest.mark.parametrize(
    ("reported", "name"),
    [
        ({"brand_raw": "AMD EPYC", "family": 25, "model": 1}, "AMD EPYC (family 25, model 1)"),
        ({"brand_raw": "AMD EPYC", "family": 26, "model": 2}, "AMD EPYC (family 26, model 2)"),
        ({"brand_raw": "Neoverse-N1"}, "Neoverse-N1"),
    ],
)
def test_generations_that_share_a_brand_name_are_told_apart(monkeypatch, reported, name):
    monkeypatch.setattr(machine.cpuinfo, "get_cpu_info", lambda: reported)
    monkeypatch.setattr(machine, "_cpu", machine._cpu.__wrapped__)  # past its cache
    assert machine.describe().cpu == name
