"""What a run or a search records of its teacher. Scores are in per cent."""

from omniflex_edge.support.documents import Record

LABELS_FILE = "model-labelled.csv"


class Opinion(Record):
    """The teacher's answer for one picture. It is model-labelled, and may be wrong."""

    file: str
    label: str | None
    """The picture's own, if it has one."""
    proposed: str
    probability: float


class UnlabelledCounts(Record):
    """What became of the unlabelled pictures."""

    model_labelled: int
    of_no_class: int
    """Unlike every labelled picture, and so left out, as the rest are."""
    test_copies: int
    validation_copies: int
    """These two include near-copies."""
    labelled_already: int
    repeated: int
    unreadable: int

    @property
    def total(self) -> int:
        return sum(count for _, count in self)


class TeacherReport(Record):
    teacher: str
    used: bool
    """Whether the model learnt from it. It does unless the teacher scores below the plain model."""
    validation_images: int
    teacher_validation: float
    plain_validation: float
    """These two are on the same labelled images, each held out in turn."""
    balanced: bool
    """Whether they are the classes' mean recall."""
    teacher_test: float
    """Its accuracy on the images that score the model. It has no part in any choice."""
    pictures: UnlabelledCounts
    model_labelled: dict[str, int]
    """How many pictures it gave to each class."""
    doubted: tuple[Opinion, ...]
    """Labelled pictures that it takes for another class when they are held out, surest first."""
    label_next: tuple[Opinion, ...]
    """Unlabelled pictures that it is least sure of, and that differ from each other."""
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        scores = (
            f"On {self.validation_images:,} held-out labelled images it scores "
            f"{self.teacher_validation:.1f}%, and a plain model {self.plain_validation:.1f}%."
        )
        if self.used:
            return f"The model learnt from the teacher {self.teacher}. {scores}"
        return (
            f"The teacher {self.teacher} was not used, nor were the unlabelled pictures. {scores}"
        )
