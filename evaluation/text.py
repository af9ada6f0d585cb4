"""Reads the text files of a data set: plain rows, JSON, XML and YAML."""

import json
from pathlib import Path
from typing import Any, Dict, List, Tuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import yaml

from fruitjet.core.errors import DataError

YAML_SUFFIXES = (".yaml", ".yml")
MAX_MEGABYTES = 16  # far above the labels of one photo, or a list of all COCO's photos
MAX_SPLIT_MEGABYTES = 1024  # for a file with the labels of a whole split: COCO's own training labels take 450


def read_text(path: Path, max_megabytes: int = MAX_MEGABYTES) -> str:
    try:
        if path.stat().st_size > max_megabytes * 2**20:
            raise DataError(f"{path} is larger than {max_megabytes} MB, the limit for a file of its kind.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_rows(path: Path) -> List[Tuple[int, str]]:
    """Each line that is not empty, stripped, with its number."""
    return [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]


def read_json(path: Path, max_megabytes: int) -> Any:
    try:
        return json.loads(read_text(path, max_megabytes))
    except (RecursionError, ValueError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error


def read_xml(path: Path, max_megabytes: int = MAX_MEGABYTES) -> Element:
    """Tags come in lower case, each with a `line` attribute. ElementTree neither keeps lines nor refuses entities."""

    def start(tag: str, attributes: Dict[str, str]) -> None:
        tree.start(tag.lower(), {**attributes, "line": str(parser.CurrentLineNumber)})

    def refuse_entity(*declaration: Any) -> None:
        raise DataError(f"{path}, line {parser.CurrentLineNumber}: labels may not declare XML entities.")

    tree = TreeBuilder()
    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: tree.end(tag.lower())
    parser.CharacterDataHandler = tree.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(read_text(path, max_megabytes), True)
    except expat.ExpatError as error:
        raise DataError(f"{path}, line {error.lineno}: not valid XML ({expat.ErrorString(error.code)}).") from error
    return tree.close()


class _Loader(yaml.BaseLoader):
    """PyYAML keeps the last of two equal keys, which would lose a class or a split without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def read_yaml(path: Path) -> Dict[str, Any]:
    """Top-level keys come in lower case. Values stay text, so that a class called `no` or `01` keeps its name."""
    try:
        content = yaml.load(read_text(path, max_megabytes=1), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DataError(f"{path} is not valid YAML: line {line}: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from error
    return {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
