"""What `doctor` found, as a table."""

from omniflex_edge.reports.tables import Table
from omniflex_edge.runtimes.installation import Diagnosis


def diagnosis_table(diagnosis: Diagnosis) -> Table:
    return Table(
        "This installation",
        ("part", "works", "needed for", "detail"),
        [(r.name, "yes" if r.works else "NO", r.needed_for, r.detail) for r in diagnosis.rows],
        [f"To mend {row.name}: {row.remedy}" for row in diagnosis.rows if row.remedy],
    )
