"""The tasks that there are, and which of them a model does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hwsim import defaults
from hwsim.errors import InputError
from hwsim.models.config import model_task
from hwsim.tasks.classification.task import ClassificationTask
from hwsim.tasks.language_model.task import LanguageModelTask
from hwsim.tasks.task import DataOptions, Settings, Task
from hwsim.tasks.translation.task import TranslationTask

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (TranslationTask, LanguageModelTask, ClassificationTask)
}


def task_of(
    model: str | Path,
    settings: Settings,
    test: DataOptions,
    development: DataOptions = DataOptions(),  # noqa: B008
) -> Task:
    """The model's task. Refuses an option that belongs to another."""
    # With the default model, bad options are refused without a download.
    task = TASKS["translation" if model == defaults.MODEL else model_task(model)]
    for options, prefix in ((settings, "--"), (test, "--"), (development, "--dev-")):
        for key, value in options._asdict().items():
            if value not in (options._field_defaults[key], []):
                _check_option(task, key, _flag(prefix, key), model)
    return task.of(model, settings)


def budget_of(task: Task, model: str | Path, losses: Mapping[str, Any]) -> float:
    """The most that a search may lose. `losses` has each metric's budget or None, by its key."""
    given, own = {key for key, loss in losses.items() if loss is not None}, task.metric.key
    if given != {own}:
        others = "".join(f", and not --max-{key}-loss" for key in sorted(given - {own}))
        raise InputError(f"{model} is {task.wording.model}: give --max-{own}-loss{others}")
    return float(losses[own])


def _check_option(task: type[Task], key: str, flag: str, model: str | Path) -> None:
    if key not in task.options:
        owner = next(other for other in TASKS.values() if key in other.options)
        own = task.wording.development_options if "--dev" in flag else task.wording.test_options
        cure = f"give {own}" if key in DataOptions._fields else "drop it"
        raise InputError(
            f"{flag} is for {owner.wording.model}, and {model} is {task.wording.model}: "
            f"{cure}, or choose another --model"
        )


def _flag(prefix: str, key: str) -> str:
    flag = prefix + key.replace("_", "-").replace("references", "reference")
    return "--devset" if flag == "--dev-testset" else flag
