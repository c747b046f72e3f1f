"""The form of an assumption, which ends with the option that changes it. They are saved as plain strings."""

from collections.abc import Iterable


def assumption(sentence: str, option: str) -> str:
    return f"{sentence} ({option}=)"


def without_notes_on(assumptions: Iterable[str], *options: str) -> list[str]:
    endings = tuple(assumption("", option) for option in options)
    return [said for said in assumptions if not said.endswith(endings)]
