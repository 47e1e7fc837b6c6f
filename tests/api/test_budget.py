import csv
import json
import re
import shutil

import numpy as np
import pytest

import omniflex_edge
from omniflex_edge.backends.tflite import lower
from omniflex_edge.backends.tflite.calibration import TfliteCalibration
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.stem import parse_stem
from omniflex_edge.models.weights import Weights
from omniflex_edge.quantize.calibration import calibrate_on_pictures
from tests.backends.c import cases
from tests.tflite.sketch import Sketch

BOARD = 'core = "cortex-m4"\nmhz = 80\nram = "8KiB"\nflash = "1MiB"\n'


def save(path, channels=8, then=None):
    sketch = Sketch()
    x = sketch.conv(sketch.input(1, 28, 28, 1), channels)
    x = sketch.unary(then, x) if then else x
    sketch.softmax(sketch.dense(sketch.reduce("MEAN", x, [1, 2]), 10))
    path.write_bytes(sketch.content())
    return path


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "model.tflite")


@pytest.fixture
def budget(cli, model):
    return lambda *words: cli("budget", model, "--target", "nrf52840", *words)


def row_of(result):
    (row,) = json.loads(result.stdout)["rows"]
    return row


def test_json_has_a_row_for_each_part_and_matches_the_files(cli, model, tmp_path):
    result = cli("budget", model, "--json", "--out", "reports")
    assert result.exit_code == 0
    report = json.loads(result.stdout)
    parts = json.loads(cli("targets", "--json").stdout)["rows"]
    assert [row["target"] for row in report["rows"]] == [part["name"] for part in parts]
    for row in report["rows"]:
        assert (row["engine"], row["fits"]) == ("tflm", True)
        assert row["ram_bytes"] > row["arena_bytes"] > 28 * 28 * (1 + 8)
        assert row["flash_bytes"] > model.stat().st_size
        assert row["latency_ms"][0] < row["latency_ms"][1]
    assert report["models"][0]["macs"] == 28 * 28 * 8 * 9 + 8 * 10
    assert json.loads((tmp_path / "reports/budget.json").read_text()) == report
    lines = csv.DictReader((tmp_path / "reports/budget.csv").read_text().splitlines())
    assert [int(line["ram_bytes"]) for line in lines] == [r["ram_bytes"] for r in report["rows"]]


@pytest.mark.parametrize("figure", ["ram", "flash"])
def test_a_size_gate_is_exact_and_says_by_how_much(budget, figure):
    size = row_of(budget("--json"))[f"{figure}_bytes"]
    assert budget(f"--max-{figure}", size).exit_code == 0
    missed = budget(f"--max-{figure}", size - 7, "--json")
    assert missed.exit_code == 1
    assert "by 7 B" in missed.stderr
    assert [f["gate"] for f in json.loads(missed.stdout)["failures"]] == [f"max-{figure}"]


def test_the_latency_gate_takes_the_slow_end_at_the_given_clock(budget):
    fast, slow = row_of(budget("--json"))["latency_ms"]
    between = f"{(fast + slow) / 2:.3f}ms"
    assert budget("--max-latency", f"{slow + 0.01:.3f}ms").exit_code == 0
    assert budget("--max-latency", between).exit_code == 1
    doubled = budget("--max-latency", between, "--clock", 128, "--json")
    assert doubled.exit_code == 0
    assert row_of(doubled)["latency_ms"] == pytest.approx([fast / 2, slow / 2])


def test_reserved_memory_decides_the_fit(budget):
    spare = 256 * 1024 - row_of(budget("--json"))["ram_bytes"]
    assert budget("--reserve-ram", spare, "--must-fit").exit_code == 0
    assert budget("--reserve-ram", spare + 1, "--must-fit").exit_code == 1
    ungated = budget("--reserve-flash", "1MiB", "--json")
    assert (ungated.exit_code, row_of(ungated)["fits"]) == (0, False)


@pytest.mark.parametrize(
    ("operator", "gate"),
    [
        ("BROADCAST_TO", ["--max-latency", "1h"]),
        ("CUSTOM:Mine", ["--max-ram", "1GiB"]),
        ("CUSTOM:Mine", ["--must-fit"]),
        ("GELU", ["--max-flash", "1GiB"]),
    ],
)
def test_unknown_never_passes(budget, model, operator, gate):
    save(model, then=operator)
    assert budget().exit_code == 0
    result = budget(*gate)
    assert result.exit_code == 1
    assert "unknown" in result.stderr
    assert operator.removeprefix("CUSTOM:") in result.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_growth_past_a_baseline_fails(budget, model, tmp_path, encoding):
    (tmp_path / "old.json").write_text(budget("--json").stdout, encoding)
    assert budget("--baseline", "old.json", "--tolerance", 0).exit_code == 0
    save(model, channels=10)
    grown = budget("--baseline", "old.json")
    assert grown.exit_code == 1
    assert "RAM grew" in grown.stderr
    assert "fails --baseline" in grown.stdout and "64 MHz (same)" in grown.stdout
    assert re.search(r"KiB -> [\d.]+ KiB \(\+[\d.]+%\) FAILS", grown.stdout)
    assert budget("--baseline", "old.json", "--tolerance", 50).exit_code == 0


def test_a_baseline_of_all_parts_does_not_fail_on_parts_added_since(cli, budget, model, tmp_path):
    (tmp_path / "old.json").write_text(budget("--json").stdout)
    result = cli("budget", model, "--baseline", "old.json", "--json")
    assert (result.exit_code, row_of(result)["target"]) == (0, "nrf52840")
    assert "does not have them: rp2040" in result.stderr


def test_a_library_folder_alone_is_budgeted_with_its_converter(cli, tmp_path):
    spec = cases.spec_of("omnivig", (12, 12, 3), "4x3s2")
    folder = cases.write(cases.quantized(spec), tmp_path / "firmware/classifier")
    (folder.parent / "manifest.json").write_text("{}")
    result = cli("budget", folder, "--target", "Nano 33 BLE", "--json")
    row, (converter,) = row_of(result), json.loads(result.stdout)["camera"]
    assert row["engine"] == "c" and row["cycles"] > row["instructions"] > 0
    assert sum(row["stage_cycles"].values()) == row["cycles"]
    assert converter["cycles"] > 320 * 240 and 0 < converter["ram_bytes"] < 2048
    assert "320x240:rgb565-be" in (tmp_path / "profiles/budget.html").read_text()

    source = folder / "camera/model_camera.h"
    source.write_text(
        source.read_text() + "#undef MODEL_INPUT_HEIGHT\n#define MODEL_INPUT_HEIGHT 9\n"
    )
    assert "differs" in cli("budget", folder, "--target", "nrf52840").stderr
    shutil.rmtree(folder / "data")
    assert ".gitignore" in cli("budget", folder).stderr


def test_a_frame_adds_its_converter_to_the_row_and_the_gates(cli, tmp_path):
    folder = cases.write(cases.quantized(cases.spec_of("omnivig", (12, 12, 3), "4x3s2")), tmp_path)

    def budget(*words):
        return cli("budget", folder, "--target", "nrf52840", "--json", *words)

    plain, framed = budget(), budget("--frame", "64X48:RGB565_LE")
    alone, row, (converter,) = row_of(plain), row_of(framed), json.loads(framed.stdout)["camera"]
    assert (alone["frame"], row["frame"]) == (None, "64x48:rgb565-le")
    assert 64 * 48 < converter["cycles"] < json.loads(plain.stdout)["camera"][0]["cycles"] / 10
    for figure in ("ram_bytes", "flash_bytes", "instructions", "cycles"):
        assert row[figure] == alone[figure] + converter[figure]
    assert row["latency_ms"] == pytest.approx(np.add(alone["latency_ms"], converter["latency_ms"]))
    assert sum(row["stage_cycles"].values()) == row["cycles"]

    gates = [f"--max-ram={alone['ram_bytes']}B", f"--max-flash={alone['flash_bytes']}B"]
    gates += [f"--max-latency={alone['latency_ms'][1] + 0.001:f}ms", "--must-fit"]
    gates += [f"--reserve-ram={2**18 - alone['ram_bytes']}"]
    assert budget(*gates).exit_code == 0
    assert len(json.loads(budget(*gates, "--frame", row["frame"]).stdout)["failures"]) == 4

    (tmp_path / "old.json").write_text(framed.stdout)
    assert budget("--baseline", "old.json", "--frame", row["frame"]).exit_code == 0
    assert "is with --frame 64x48:rgb565-le" in budget("--baseline", "old.json").stderr


def test_a_frame_counts_for_a_tflite_file_of_pictures_and_is_refused_for_others(budget, model):
    alone, row = (row_of(budget("--json", *words)) for words in ([], ["--frame", "64x48:yuyv"]))
    assert row["ram_bytes"] > alone["ram_bytes"] + 28 * 28 + 2 * 64
    assert row["cycles"] > alone["cycles"] + 64 * 48
    for shape in ((1, 40), (1, 8, 8, 2)):
        sketch = Sketch()
        sketch.softmax(sketch.input(*shape))
        model.write_bytes(sketch.content())
        result = budget("--frame", "64x48:yuyv")
        assert result.exit_code == 2 and "--frame needs" in result.stderr


def test_reports_hold_no_absolute_path_and_still_serve_as_baselines(cli, tmp_path_factory):
    outside, models = tmp_path_factory.mktemp("private"), []
    for name, channels in (("old one/out", 4), ("new one/out", 8)):
        (outside / name).mkdir(parents=True)
        models.append(save(outside / name / "model.tflite", channels))
    words = ("budget", *models, "--target=nrf52840", "--frame=8x8:gray8", "--out", outside)
    rows = json.loads(cli(*words, "--max-ram=1B", "--json").stdout)["rows"]
    assert [row["artifact"] for row in rows] == [m.relative_to(outside).as_posix() for m in models]
    assert cli(*words, "--baseline", outside / "budget.json", "--tolerance=0").exit_code == 0
    texts = [file.read_text() for file in outside.glob("budget.*")]
    assert len(texts) == 4 and not any(outside.name in text for text in texts)


def test_a_baseline_in_the_output_folder_is_not_overwritten(budget, model):
    budget()
    save(model, channels=10)
    assert [budget("--baseline", "profiles/budget.json").exit_code for _ in range(2)] == [1, 1]


def test_a_target_of_your_own(cli, model, tmp_path):
    (tmp_path / "tiny.toml").write_text(BOARD)
    row = row_of(cli("budget", model, "--target", "tiny.toml", "--target", "./tiny.toml", "--json"))
    assert (row["target"], row["mhz"], row["fits"]) == ("tiny", 80, False)
    assert row["verdict"].startswith("RAM over by")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.tflite"], "does not exist"),
        (["rp2040.toml"], "not a .tflite"),
        (["cut.tflite"], "cut short"),
        (["."], "manifest.json"),
        (["--target", "nrf52804"], "Did you mean nrf52840"),
        (["--target", "rp2040", "--target", "rp2040.toml"], "two different targets"),
        (["--max-ram", "lots"], "not a size"),
        (["--max-flash", "250"], "write 250KiB"),
        (["--reserve-ram", "48"], "write 48KiB"),
        (["--frame", "320x240"], "like 320x240:rgb565-le"),
        (["--frame", "320x240:rgb565"], "The formats are"),
        (["--frame", "0x240:gray8"], "outside the limits"),
        (["--frame", "9000x9000:gray8"], "outside the limits"),
        (["--max-latency", "50"], "with a unit"),
        (["--clock", "64000000"], "MHz"),
        (["--tolerance", "-1"], "tolerance"),
        (["--baseline", "rp2040.toml"], "not a budget report"),
        (["--engine", "c"], "needs a bundle"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(budget, model, tmp_path, words, cause):
    (tmp_path / "rp2040.toml").write_text(BOARD)
    (tmp_path / "cut.tflite").write_bytes(model.read_bytes()[:600])
    result = budget(*words, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert not (tmp_path / "profiles").exists()


def test_a_missed_gate_raises_with_the_whole_report(model):
    with pytest.raises(omniflex_edge.BudgetExceededError) as caught:
        omniflex_edge.budget(model, target=["rp2040", "ra8m1"], max_latency="20ms")
    report = caught.value.report
    assert len(report.rows) == 2
    assert [failure.target for failure in report.failures] == ["rp2040"]


@pytest.mark.parametrize("name", ["omnivig", "flexivit", "hybrid"])
def test_every_graph_that_we_export_gets_a_full_budget(name, tmp_path):
    spec = ModelSpec.create(
        model=name, input_shape=(12, 12, 1), classes=10, stem=parse_stem("8x3s1"), position=True
    )
    folded = Weights.random(spec).folded
    calibration = TfliteCalibration.of(
        calibrate_on_pictures(folded, np.random.default_rng(0).random((8, 12, 12, 1), np.float32))
    )
    for bits, tiles in ((8, 1), (8, 3), (16, 1), (16, 12)):
        (tmp_path / "m.tflite").write_bytes(lower.build(calibration, bits, tiles))
        report = omniflex_edge.budget(tmp_path / "m.tflite")
        assert not report.models[0].problems
        assert all(row.fits is not None and row.latency_ms for row in report.rows)


def test_a_bundle_stands_for_its_tflite_file(cli, digits_bundle):
    result = cli("budget", digits_bundle.path, "--engine", "tflm", "--target", "rp2040", "--json")
    row, plan = row_of(result), digits_bundle.manifest.artifacts["tflite"].plan
    assert row["artifact"].endswith("model.tflite")
    assert row["arena_bytes"] <= plan.arena_bytes
