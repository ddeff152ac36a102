"""Checks content against a typed record, and says in one line what is wrong with it."""

import reprlib
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from hwsim.errors import InputError, suggestion

Record = TypeVar("Record")
Schema = dict[str, Any]

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_NOUNS = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "string": "text in quotes",
    "array": "a list",
    "object": "a table of keys and values",
}
_BOUNDS = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "to",
    "exclusiveMaximum": "below",
}


def validated(record_type: type[Record], content: Any, *, missing: str = "add it") -> Record:
    """`content` as a `record_type`, which is any type that pydantic validates.

    The first fault becomes an `InputError`. Its cure is the field's `description`, or else is made
    from its type and bounds. `missing` is the cure for a key that is absent.
    """
    adapter = _adapter(record_type)
    try:
        return adapter.validate_python(content)
    except ValidationError as error:
        faults = error.errors()
    # A misspelt key is also a missing one, and the spelling is the better clue.
    unknown = [f for f in faults if f["type"] in ("extra_forbidden", "unexpected_keyword_argument")]
    fault = (unknown or faults)[0]
    schema = adapter.json_schema()
    key, field = _follow(schema, fault["loc"])
    if unknown:
        known = _follow(schema, fault["loc"][:-1])[1].get("properties", ())
        raise unknown_key(key, known)
    if fault["type"] == "missing":
        raise InputError(f"{key} is missing: {missing}")
    if fault["type"] == "value_error":  # from the record's own check, in its own words
        raise InputError(f"{key}: {fault['ctx']['error']}".removeprefix(": "))
    cure = f"give {expected}" if (expected := _expected(field)) else fault["msg"]
    raise InputError(f"{key or 'the content'} cannot be {reprlib.repr(fault['input'])}: {cure}")


def unknown_key(key: str, known: Collection[str]) -> InputError:
    """The error for a dotted `key` whose last part is not among `known`."""
    cure = suggestion(key.rpartition(".")[2], known, f"the choices are {', '.join(known)}")
    return InputError(f"unknown key {key!r}: {cure}")


def _follow(root: Schema, place: Sequence[str | int]) -> tuple[str, Schema]:
    """The key at an error's `place`, such as `points[2].name`, and the JSON schema of its value."""

    def resolved(schema: Schema) -> Schema:
        members = [member for member in schema.get("anyOf", ()) if member.get("type") != "null"]
        if len(members) == 1:
            return resolved(members[0])
        if "$ref" in schema:
            return root["$defs"][schema["$ref"].rpartition("/")[2]]
        return schema

    key, schema = "", resolved(root)
    for step in place:
        if "anyOf" in schema or "oneOf" in schema:  # The step names a union's member, not a key.
            tagged = schema.get("discriminator", {}).get("mapping", {}).get(str(step))
            inner = {"$ref": tagged} if tagged else schema.get("anyOf", [{}])[0]
        elif isinstance(step, int):
            key, inner = f"{key}[{step}]", schema.get("items")
        else:
            key = f"{key}.{step}".removeprefix(".")
            inner = schema.get("properties", {}).get(step, schema.get("additionalProperties"))
        schema = resolved(inner) if isinstance(inner, dict) else {}
    return key, schema


def _expected(schema: Schema) -> str:
    if "description" in schema and "properties" not in schema:
        return schema["description"]
    if "const" in schema:
        return str(schema["const"])
    if "enum" in schema:
        return "one of " + ", ".join(map(str, schema["enum"]))
    if schema.keys() & {"pattern", "minLength", "maxLength", "minItems", "maxItems", "multipleOf"}:
        return ""  # The type is not the whole rule, so pydantic's own words say more.
    bounds = [f"{word} {schema[bound]}" for bound, word in _BOUNDS.items() if bound in schema]
    return " ".join([_NOUNS.get(schema.get("type", ""), ""), *bounds])
