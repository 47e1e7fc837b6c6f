"""A model as it is exported and stored."""

from dataclasses import dataclass
from functools import cached_property

from omniflex_edge.datasets import Preprocessing
from omniflex_edge.graph import Network, passes
from omniflex_edge.graph.signature import Signature
from omniflex_edge.models.origin import ImportedFile
from omniflex_edge.models.spec import ModelSpec
from omniflex_edge.models.weights import Weights, digest_of
from omniflex_edge.tasks import AnyTask, Classify, Detect
from omniflex_edge.tasks.classify.calibration import ScoreCalibration

Origin = ModelSpec | ImportedFile


def task_of(
    spec: ModelSpec, names: tuple[str, ...], prepared: Preprocessing, doubt: ScoreCalibration
) -> Classify | Detect:
    """Of a model that was trained here."""
    if spec.cells:
        return Detect.of(spec, names, **doubt.model_dump(exclude={"temperature"}))
    return Classify(class_names=names, preprocessing=prepared, doubt=doubt)


@dataclass(frozen=True)
class Model:
    network: Network
    """What is computed."""
    task: AnyTask
    """What the ends mean."""
    origin: Origin
    """Where it came from, and so whether it can be trained further."""
    digest: str
    """Equal for equal networks, whichever file they came from."""

    @classmethod
    def trained(cls, weights: Weights, task: AnyTask) -> "Model":
        return cls(weights.network, task, weights.spec, weights.digest)

    @classmethod
    def imported(cls, network: Network, task: AnyTask, origin: ImportedFile) -> "Model":
        layers = (
            node.op.kind + node.op.model_dump_json(exclude_defaults=True) + str(node.inputs)
            for node in network.graph.nodes
        )
        return cls(network, task, origin, digest_of("".join(layers), network))

    @cached_property
    def folded(self) -> Network:
        """What every exported format runs."""
        return passes.fold(self.network)

    @property
    def served(self) -> Network:
        """Its layers as they were trained, up to what the float formats give."""
        return self.task.served(self.network)

    @property
    def ends(self) -> Signature:
        """Of `served`."""
        return self.task.served_ends(self.network.graph)

    @property
    def classifier(self) -> Classify:
        return Classify.required(self.task)

    @property
    def weights(self) -> Weights:
        """Of a model that was trained here."""
        assert isinstance(self.origin, ModelSpec)
        return Weights(self.origin, self.network.stored())

    @property
    def summary(self) -> str:
        return " ".join(filter(None, (self.origin.summary, self.origin.credit)))
