"""Reads a config file, lays the environment over it, and explains what is wrong with it."""

import dataclasses
import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, get_args, get_type_hints

import yaml
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError, suggestion

_PREFIX = "STREAMTRAIN_"
_UNSET = ("", "~", "null")
_PROTECTIONS = {
    "kafka.tls": "write {} to turn TLS on, or null to connect without it",
    "serving.token": "give it a token, or write null to answer without one",
    "console.tokens": "give each user a token, or write null to have no sign-in",
}
"""Settings that protect nothing while they are unset, each with the advice for a blank one."""


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that a field called `no` or `007` keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                problem = f"{key.value} is set twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value not in _UNSET}


def load_config(path: Path | str, environ: Mapping[str, str] = os.environ) -> Config:
    """The config in a YAML file, with `environ`'s STREAMTRAIN_ variables laid over it.

    >>> from streamtrain import load_config
    >>> config = load_config("config.yaml", environ={"STREAMTRAIN_SERVING__PORT": "9000"})
    >>> config.name, config.serving.port
    ('payments', 9000)
    """
    path = Path(path)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from error
    document = parse_yaml(content, str(path))
    if not isinstance(document, dict):
        raise ConfigError(f"{path}: a config is a YAML mapping with name, store, schema and window")
    for variable, text in sorted(environ.items()):
        if is_override(variable) and text:
            _override(document, variable, text)
    config = config_of(document, path.parent)
    _check_protections(config, yaml.load(content, yaml.BaseLoader), environ)
    return config


def config_of(document: object, folder: Path) -> Config:
    """Relative paths start from `folder`."""
    try:
        return TypeAdapter(Config).validate_python(document, context=folder)
    except ValidationError as error:
        problems = "\n".join(_explain(problem) for problem in error.errors())
        raise ConfigError(problems) from None


def load_varied(path: Path, key: str, value: str) -> Config:
    """With one dotted key set to another value. `null` unsets it."""
    variable = _variable_for(key)
    if not is_override(variable):
        raise ConfigError(f"{key}: unknown key; {suggestion(key, _keys_of([]))}")
    return load_config(path, {**os.environ, variable: value or "null"})


def is_override(variable: str) -> bool:
    """Other variables share the prefix: STREAMTRAIN_CACHE_DIR, or those of a Kubernetes Service."""
    key = variable.removeprefix(_PREFIX).lower()
    return variable.startswith(_PREFIX) and ("__" in key or key in get_type_hints(Config))


def parse_yaml(text: bytes | str, origin: str) -> object:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin} is not UTF-8 text: save it as UTF-8") from None


def _variable_for(key: str) -> str:
    return _PREFIX + key.upper().replace(".", "__")


def _check_protections(config: Config, written: dict[str, Any], environ: Mapping[str, str]) -> None:
    """Refuses one that is named and left blank, as by a template or a Secret that lacks it.

    `written` is the file with its blank values.
    """
    for key, advice in _PROTECTIONS.items():
        section, name = key.split(".")
        if getattr(getattr(config, section), name, None):
            continue
        in_file = written.get(section)
        given = in_file.get(name) if isinstance(in_file, dict) else None
        given = environ.get(_variable_for(key), given)
        if given == "" or (isinstance(given, dict) and "" in given.values()):
            raise ConfigError(f"{key}: it is empty; {advice}")


def _override(document: dict[str, Any], variable: str, text: str) -> None:
    *sections, key = variable.removeprefix(_PREFIX).lower().split("__")
    for section in sections:
        document = document.setdefault(section, {})
        if not isinstance(document, dict):
            raise ConfigError(f"{variable}: {section} is a single value, not a section")
    # A Secret that was made from a file, or a YAML block, ends in a line break.
    trimmed = text.strip()
    is_collection = trimmed[:1] + trimmed[-1:] in ("[]", "{}")
    document[key] = parse_yaml(text, variable) if is_collection else text
    if text in _UNSET:
        del document[key]


def _explain(problem: ErrorDetails) -> str:
    place = [str(part) for part in problem["loc"]]
    match problem["type"]:
        case "unexpected_keyword_argument":
            advice = f"unknown key; {suggestion(place[-1], _keys_of(place[:-1]))}"
        case "missing":
            advice = "missing; add it"
        case "value_error":
            advice = str(problem["ctx"]["error"])
        case "dataclass_type" | "dict_type":
            advice = "must be a section of keys and values"
        case "tuple_type" if place == ["labels"]:
            advice = "must be a list of feeds, each starting with - name:"
        case "tuple_type" if place in (["streams"], ["activity", "aggregates"]):
            advice = "must be a list, with each entry starting with - name:"
        case "tuple_type" | "too_short":
            advice = "must be a list of names, such as [amount, country]"
        case _:
            advice = problem["msg"].removeprefix("Input ")
    return f"{'.'.join(place)}: {advice}" if place else advice


def _keys_of(sections: list[str]) -> list[str]:
    section: Any = Config
    for name in (name for name in sections if not name.isdecimal()):
        hint = get_type_hints(section)[name]
        section = next(filter(dataclasses.is_dataclass, (hint, *get_args(hint))))
    return [field.name for field in dataclasses.fields(section)]
