"""The Cortex-M cores that budgets cover."""

from typing import Literal, get_args

Core = Literal[
    "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "cortex-m85"
]
CORES: tuple[Core, ...] = get_args(Core)
