"""What a network's ends mean. Nothing below this folder knows of classes."""

from typing import Annotated

from pydantic import Field

from omniflex_edge.tasks.classify.task import Classify
from omniflex_edge.tasks.detect.task import Detect
from omniflex_edge.tasks.raw.task import Raw

AnyTask = Annotated[Classify | Detect | Raw, Field(discriminator="kind")]
