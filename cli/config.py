"""A YAML file that gives a command's arguments and options, under the same names."""

import difflib
import math
import os
from pathlib import Path
from typing import Any, Collection, Dict, Iterator, List, NamedTuple, Optional, Tuple

import click

from fruitjet.core.errors import FruitjetError

_MAX_BYTES = 2**20
_CAMERA_KEYS = ("camera-size", "camera-fps", "camera-format", "flip", "rotate")


class SourceEntry(NamedTuple):
    """A source with a name or camera options of its own."""

    address: str
    name: Optional[str] = None
    camera: Dict[str, Any] = {}  # noqa: RUF012 (never changed)


class _File:
    """Works on YAML's nodes rather than its values: they know their lines, and keep a size such as 0x640 as typed."""

    def __init__(self, ctx: click.Context, path: Path) -> None:
        self._ctx, self._path = ctx, path
        self._parameters = {_key(known.opts[-1]): known for known in ctx.command.params if known.name != "config"}
        self._source_names: List[str] = []

    def values(self) -> Dict[Any, Any]:
        entries = self._entries(_document(self._path), self._parameters)
        return {self._parameters[key].name: self._value(key, node) for key, node in entries}

    def _entries(self, pairs: List[Any], keys: Collection[str]) -> Iterator[Tuple[str, Any]]:
        seen = set()
        for key, value in pairs:
            name = _key(str(key.value))
            if name not in keys:
                close = difflib.get_close_matches(name, keys, 1)
                hint = f"Did you mean '{close[0]}'?" if close else f"The keys are: {', '.join(keys)}."
                shown = f" '{key.value}'" if name.replace("-", "").isalnum() else ""  # a stray line may hold a password
                raise self._error(key, f"unknown key{shown}. {hint}")
            if name in seen:
                raise self._error(key, f"'{name}' is given twice. Keep one.")
            seen.add(name)
            if not _is_null(value):
                yield name, value

    def _value(self, key: str, node: Any) -> Any:
        parameter = self._parameters[key]
        if not (parameter.multiple or parameter.nargs == -1):
            return self._text(key, node, "give one value.")
        items = [item for item in (node.value if node.id == "sequence" else [node]) if not _is_null(item)]
        return [
            self._source(item) if key == "source" and item.id == "mapping" else self._text(key, item, "give a list.")
            for item in items
        ]

    def _source(self, node: Any) -> SourceEntry:
        own = dict(self._entries(node.value, ("address", "name", *_CAMERA_KEYS)))
        if "address" not in own:
            raise self._error(node, "source: give its address, as in {address: 'usb:0', name: left}.")
        address = self._text("source", own.pop("address"), "give one address.")
        name = self._value("name", own.pop("name")).strip() if "name" in own else None
        if name and name.casefold() in self._source_names:
            raise self._error(node, f"two sources are named '{name}'. Give each its own name.")
        self._source_names.append((name or "").casefold())
        camera = {key.replace("-", "_"): self._converted(key, self._value(key, own[key])) for key in own}
        return SourceEntry(address, name, camera)

    def _text(self, key: str, node: Any, wanted: str) -> str:
        if node.id != "scalar":
            raise self._error(node, f"{key}: {wanted}")
        if not node.value.strip():
            raise self._error(node, f"{key}: give a value, or leave the line out.")
        try:
            self._converted(key, node.value)
        except click.BadParameter as error:
            raise self._error(node, f"{key}: {error.message}") from error
        return self._located(self._parameters[key], node.value)

    def _converted(self, key: str, text: str) -> Any:
        value = self._parameters[key].type.convert(text, self._parameters[key], self._ctx)
        if isinstance(value, float) and math.isnan(value):  # it passes every range check
            raise click.BadParameter(f"{text!r} is not a number.")
        return value

    def _located(self, parameter: click.Parameter, text: str) -> str:
        """A path is relative to the file, so that a service finds it from any working folder."""
        from fruitjet.runtime.bundled import locate_model

        folder = self._path.parent
        path = Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for an unknown user)
        if parameter.name in ("model", "extra_model"):
            return str(locate_model(path, folder))
        if isinstance(parameter.type, click.Path):
            return str(folder / path)
        is_file = parameter.name == "source" and os.path.exists(folder / text)  # noqa: PTH110 (it may be too long)
        return str(folder / text) if is_file else text

    def _error(self, node: Any, message: str) -> FruitjetError:
        return FruitjetError(f"{self._path}, line {node.start_mark.line + 1}: {message}")


def _key(name: str) -> str:
    return name.lower().replace("_", "-").lstrip("-")


def _is_null(node: Any) -> bool:
    return node.tag.endswith(":null")


def _document(path: Path) -> List[Any]:
    import yaml

    if path.stat().st_size > _MAX_BYTES:
        raise FruitjetError(f"{path} is over 1 MiB, so it is not a configuration file.")
    try:
        document = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, password and all
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FruitjetError(f"{path}, line {line}: this is not valid YAML ({error.problem}).") from None
    except yaml.YAMLError:
        raise FruitjetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if document is not None and not isinstance(document, yaml.MappingNode):
        raise FruitjetError(f"{path} must hold one 'key: value' on each line, with a space after the colon.")
    return document.value if document else []


def _load(ctx: click.Context, option: click.Parameter, path: Optional[Path]) -> Optional[Path]:
    """Makes the file's values the defaults, so that the command line wins."""
    if path is not None:
        values = {name: value for name, value in _File(ctx, path).values().items() if value}
        ctx.meta["sources"] = values.pop("source", None)
        ctx.default_map = {**(ctx.default_map or {}), **values}
    return path


def given_or_configured(ctx: click.Context, argument: click.Parameter, given: Tuple[str, ...]) -> Tuple[Any, ...]:
    """The sources from the command line, or else from the file, or else the command's default.

    click cannot choose: it would turn a SourceEntry into text, and the Nano's version ignores this argument's default.
    """
    is_typed = ctx.get_parameter_source("source") is click.core.ParameterSource.COMMANDLINE
    values = (is_typed and given) or ctx.meta.get("sources") or (ctx.default_map or {}).get("source")
    if not values:
        raise click.MissingParameter(ctx=ctx, param=argument)
    return tuple(values)


config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    is_eager=True,
    callback=_load,
    help="A YAML file that holds any of these arguments and options.",
)
classes_option = click.option(
    "--classes",
    multiple=True,
    metavar="NAMES",
    help="Show and total only these classes, as in ripe,unripe. The others are still tracked and logged.",
)
