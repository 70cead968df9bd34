import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator

FOLDER = Path(__file__).parents[2] / "schemas"


def closed(node):
    """Readers must allow unknown fields, but we must write none that the schema does not describe."""
    if "properties" in node:
        node.setdefault("additionalProperties", False)
    return node


@cache
def validator(name):
    is_ours = not name.startswith("event")
    return Draft202012Validator(
        json.loads((FOLDER / f"{name}.json").read_bytes(), object_hook=closed if is_ours else None)
    )
