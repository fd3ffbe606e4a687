"""Schemas with the fields of RADAR's two commonest records, and values as its apps write them."""

import random
from typing import Any


def _record(name: str, /, **fields: object) -> dict[str, Any]:
    listed = [{"name": field, "type": type_} for field, type_ in fields.items()]
    return {"type": "record", "name": name, "namespace": "benchmark", "fields": listed}


ACCELERATION = _record(
    "Acceleration", time="double", timeReceived="double", x="float", y="float", z="float"
)
_ANSWER = _record(
    "Answer",
    questionId=["null", "string"],
    value=["int", "string", "double"],
    startTime="double",
    endTime="double",
)
QUESTIONNAIRE = _record(
    "Questionnaire",
    time="double",
    timeCompleted="double",
    timeNotification=["null", "double"],
    name="string",
    version="string",
    answers={"type": "array", "items": _ANSWER},
)


def acceleration(pick: random.Random, at: int) -> dict[str, Any]:
    time = round(1.7e9 + at * 0.0198, 3)
    value = {"time": time, "timeReceived": round(time + pick.random(), 3)}
    return value | {axis: round(pick.uniform(-1, 1), 8) for axis in "xyz"}


def questionnaire(pick: random.Random, at: int) -> dict[str, Any]:
    time = round(1.7e9 + at * 60.5, 3)
    replies: list[object] = [{"int": 3}, {"string": "Several days"}, {"double": 0.75}, {"int": 250}]
    replies.append({"string": f"I slept for {pick.randrange(3, 11)} hours"})
    answers = [
        {
            "questionId": {"string": f"phq8_{number}"},
            "value": reply,
            "startTime": time + 5 * number,
            "endTime": time + 5 * number + 4.125,
        }
        for number, reply in enumerate(replies)
    ]
    times = {"time": time, "timeCompleted": time + 31.5, "timeNotification": {"double": time - 90}}
    return times | {"name": "PHQ8", "version": "0.4.2", "answers": answers}


def unwrapped(value: Any) -> Any:
    """Write a value's unions as plain JSON does, without the names of their branches."""
    if isinstance(value, list):
        return [unwrapped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() <= {"int", "string", "double"}:
        return next(iter(value.values()))
    return {name: unwrapped(member) for name, member in value.items()}
