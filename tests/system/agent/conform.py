"""Checks an OpenAPI file, and the exchanges on standard input against it."""

import json
import sys
from typing import Any
from urllib.parse import parse_qs, urlsplit

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from openapi_spec_validator.readers import read_from_filename

spec: Any = read_from_filename(sys.argv[1])[0]
validate(spec)


def follow(node: Any) -> Any:
    if "$ref" not in node:
        return node
    _, components, kind, name = node["$ref"].split("/")
    return spec[components][kind][name]


def close(node: Any) -> None:
    """The file leaves room for later fields, but it must name every one of today's."""
    if isinstance(node, dict):
        if node.get("type") == "object":
            node["additionalProperties"] = False
        for child in node.values():
            close(child)


close(spec)
for exchange in json.load(sys.stdin):
    if "hook" in exchange:
        message = spec["webhooks"][exchange["hook"]]["post"]["requestBody"]
    else:
        url = urlsplit(exchange["request"])
        operation = spec["paths"][url.path]["get"]
        message = operation["responses"][str(exchange["status"])]
        known = {follow(parameter)["name"] for parameter in operation["parameters"]}
        assert exchange["status"] == 400 or set(parse_qs(url.query)) <= known, exchange
    schema = follow(message)["content"]["application/json"]["schema"]
    Draft202012Validator({**schema, "components": spec["components"]}).validate(exchange["body"])
