"""What a network's ends mean. Nothing below this folder knows of classes."""

from omniflex_edge.tasks.classify.task import Classify

AnyTask = Classify
