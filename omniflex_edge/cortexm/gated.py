"""A budget together with the outcome of its gates."""

from omniflex_edge.cortexm.budget import BudgetReport
from omniflex_edge.cortexm.gates import Failure


class GatedReport(BudgetReport):
    failures: tuple[Failure, ...] = ()
