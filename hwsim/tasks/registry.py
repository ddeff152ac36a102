"""The tasks that there are, and which of them a model does."""

from pathlib import Path

from hwsim.tasks.task import Task
from hwsim.tasks.translation.task import TranslationTask

TASKS: dict[str, type[Task]] = {task.name: task for task in [TranslationTask]}


def task_of(model: str | Path, pair: str | None, beam: int) -> Task:
    """Every supported family has an encoder and a decoder, so every model translates."""
    return TranslationTask.of(model, pair, beam)
