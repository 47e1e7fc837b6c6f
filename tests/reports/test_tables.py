import csv

from markdown_it import MarkdownIt

from omniflex_edge.api.writing import write_profile
from omniflex_edge.reports import budget, profile
from omniflex_edge.reports.tables import Table, to_csv, to_markdown, to_terminal
from tests.reports.html.examples import dense, gated, library, profiled, tflite, timed

NAMES = ["<b>", "=1+1", "a|b", "[x](y)", "*a*_b_", "~~a~~", "&amp;", "`a`", "# a", "- a", "1. a"]


def test_names_stay_text_in_markdown():
    text = to_markdown("T", [Table(name, ["name"], [[name]], [name]) for name in NAMES])
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert [child.content for child in inline[1:]] == [t for n in NAMES for t in (n, "name", n, n)]


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers():
    row = {"a": "=1+1", "b": " @x", "c": 'one,"two"\nthree', "d": -1.5, "e": None}
    (read,) = csv.DictReader(to_csv([row]).splitlines(keepends=True))
    assert read == {"a": "'=1+1", "b": "' @x", "c": row["c"], "d": "-1.5", "e": ""}


def test_the_terminal_gets_whole_cells_and_no_control_codes():
    text = to_terminal([Table("t", ["name", ">n"], [["[red]\x1b[2J" + "x" * 300, "12"]])])
    assert text.splitlines()[-1] == "[red] [2J" + "x" * 300 + "  12"


def test_a_range_repeats_its_unit_only_when_it_changes():
    assert budget.latency_range((21.2, 35)) == "21.2 to 35 ms"
    assert budget.latency_range((726, 1680)) == "726 ms to 1.68 s"


def test_short_names_are_never_ambiguous():
    report = gated(library("/x/a/bundle/c"), library("/x/b/bundle/c"))
    assert list(budget.short_names(report).values()) == ["a/bundle/c", "b/bundle/c"]


def test_two_bundles_of_one_model_are_told_apart():
    report = profiled(timed(folder="narrow"), timed(folder="wide"), timed("omnivig"))
    assert profile.labels(report) == ["narrow", "wide", "omnivig-digits"]


def test_the_overview_names_the_shorter_list_of_parts_and_any_fault():
    rams = (2**20, 200_000, None)
    table = budget.overview(
        gated(*(library(str(ram), ram) for ram in rams), tflite(dense(then="GELU")))
    )
    assert [row[-1] for row in table.rows] == [
        "2 of 16 (only apollo510, stm32n657)",
        "14 of 16 (not stm32f411, stm32f446)",
        "unknown",
        "0 of 16",
    ]
    assert "GELU" in table.notes[0]


def test_a_profile_is_written_in_every_form(tmp_path):
    write_profile(profiled(timed(warm=0.123), budget=library()), tmp_path)
    for suffix in ("html", "json", "md", "csv"):
        assert "0.123" in (tmp_path / f"profile.{suffix}").read_text("utf-8")
    with (tmp_path / "profile-budget.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == 16
    assert {(r["ram_source"], r["latency_source"]) for r in rows} == {("emulated", "estimated")}
