"""The tasks: what a model's label is, and so how it is read, scored and reported."""

from conceptserve_runtime._bundle import Manifest, Schema
from ._base import REFER_REASONS, Labels, Lead, Outcome, Task, normalised
from ._class import ClassTask, GradeTask
from ._multi_label import NO_LABEL, MultiLabelTask, listed_labels
from ._number import INTERVAL_COVERAGE, NumberTask

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (ClassTask, GradeTask, MultiLabelTask, NumberTask)
}


def task_of(schema: Schema) -> Task:
    """Returns a schema's task. A manifest's has its thresholds, referral and interval."""
    if not isinstance(schema, Manifest):
        return TASKS[schema.task](schema.classes)
    settings = schema.thresholds, schema.referral, schema.interval_tail
    return TASKS[schema.task](schema.classes, *settings)
