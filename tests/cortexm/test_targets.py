import csv

import pytest

from omniflex_edge.cortexm import targets
from omniflex_edge.support.errors import InputError

BOARD = 'core = "cortex-m4"\nmhz = 80\nram = "96KiB"\nflash = "1MiB"\nnotes = "café"\n'


def saved(tmp_path, content):
    path = tmp_path / "board.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_every_builtin_part_has_sources_and_loads_by_name():
    parts = targets.builtin()
    assert len(parts) == 16
    for part in parts:
        assert part.sources and part.clock_source
        assert targets.load(part.name.upper()) == part
        assert all(targets.load(name) == part for name in (part.part, *part.boards))
        assert targets.Target.model_validate_json(part.to_json()) == part


def test_builtin_parts_match_the_device_table(shared):
    parts = {part.part: part for part in targets.builtin()}
    for row in csv.DictReader((shared / "devices.csv").read_text().splitlines()):
        part = parts[row["part"]]
        assert part.ram_bytes == 1024 * int(row["largest_contiguous_kib"])
        assert part.flash_bytes == 1024 * (int(row["flash_kib"]) - 64 * (part.name == "apollo510"))
        # The table has the RP2040's limit at its usual core voltage.
        assert part.fastest_mhz == (200 if part.name == "rp2040" else int(row["max_mhz"]))
        assert part.external_flash == row["flash_kind"].startswith("external")


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Nano 33 BLE Sense", "nano33ble"),
        ("arduino_nano_33_ble_sense", "nano33ble"),
        ("Nicla Vision", "nicla-vision"),
        ("openmv-cam-h7", "openmv-h7"),
        ("stm32n6", "stm32n657"),
        ("pico", "rp2040"),
        ("rpi_pico2", "rp2350"),
        ("Teensy 4.0", "imxrt1062"),
    ],
)
def test_a_board_is_found_however_it_is_typed(typed, name):
    assert targets.load(typed).name == name


def test_a_saved_target_reads_back_whole(tmp_path):
    run = targets.MeasuredFactor(factor=1.25, mhz=64, source="emulated", weights="ab12")
    for part in targets.builtin():
        mine = part.model_copy(update={"measured": run, "notes": 'a "b"\\\n\x7f café 🙂'})
        targets.save(mine, tmp_path / "mine.toml")
        assert targets.load(tmp_path / "mine.toml") == mine


def test_the_smallest_parts_ram_may_be_given_in_bytes(tmp_path):
    assert targets.load(saved(tmp_path, BOARD.replace('"96KiB"', "4096"))).ram_bytes == 4096


def test_a_near_miss_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean nrf52840"):
        targets.load("nrf5284")


@pytest.mark.parametrize(
    "content",
    [
        BOARD,
        "\ufeff" + BOARD.replace("\n", "\r\n"),
        "format_version = 1\n" + BOARD,
        'format_version = "1"\n' + BOARD.replace("80", '"80"'),
        BOARD.replace("80", '"80 MHz"'),
        BOARD.replace("cortex-m4", "Arm Cortex-M4F"),
        BOARD.replace('"96KiB"', "98304").replace("1MiB", "1024 KB"),
    ],
)
def test_ordinary_variants_of_a_file_give_one_target(tmp_path, content):
    assert targets.load(saved(tmp_path, content)) == targets.Target(
        name="board", core="cortex-m4", mhz=80, ram_bytes=98304, flash_bytes=2**20, notes="café"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BOARD.replace("ram", "sram"), "'sram' is not a key"),
        (BOARD.replace('"96KiB"', "96"), "only 96 bytes"),
        (BOARD.replace('"1MiB"', "2048"), "only 2048 bytes"),
        (BOARD.replace('"96KiB"', "96KiB"), "not valid TOML"),
        (BOARD.replace("96KiB", "lots"), "not a size"),
        (BOARD.replace("m4", "a53"), "not one of"),
        (BOARD.replace("80", "80000000"), "mhz"),
        (BOARD.replace("80", "true"), "mhz"),
        (BOARD.replace("80", "nan"), "mhz"),
        (BOARD.replace("mhz = 80\n", ""), "mhz: Field required"),
        (BOARD + "slowdown = [0.5, 1.5]", "from 1 to"),
        (BOARD + "[measured]\nfacter = 1.3\nmhz = 80", "'measured.facter' is not a key"),
        ("format_version = 2\n" + BOARD, "format version 2"),
        (BOARD.encode("utf-16"), "not UTF-8"),
        ("", "empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        targets.load(saved(tmp_path, content))
