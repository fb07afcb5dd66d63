"""interface.py BUILD: add what is new in the public interface to its record.

The record has one fact on each line, and lines are only ever added. So a program that was written
against any release finds all that it uses, as long as each line still holds.
"""

import importlib
import inspect
import re
import subprocess
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

ROOT = Path(__file__).resolve().parents[2]
RECORD = ROOT / "tests/released/interface.txt"
MODULES = ("tensorlift", "tensorlift.flax", "tensorlift.numpy", "tensorlift.torch")
# Their objects reach the caller, though their names do not.
RESULTS = ("tensorlift._into.Mismatches", "tensorlift._dropin.safe_open.PySafeSlice")
NOT_MADE = ("PySafeSlice", "tensorlift.Server")  # By the caller.
PROTOCOLS = ("__enter__", "__exit__", "__getitem__")
# A symbol in one of these would let a new program start on an old library that lacks it.
CLOSED_NODES = ("TENSORLIFT_1.0",)
# The library hands these out singly, so they may grow as those with a struct_size do.
HANDED_OUT = (
    "tl_difference",
    "tl_finding",
    "tl_report",
    "tl_shard_info",
    "tl_stored_hash",
    "tl_tensor_info",
    "tl_training_entry",
    "tl_tuning",
)


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


class Library:
    """What abidw finds in the shared library's symbols and debug information."""

    def __init__(self, path: Path) -> None:
        self.corpus = ElementTree.fromstring(output_of("abidw", "--load-all-types", path))
        self.types = {each.get("id"): each for each in self.corpus.iterfind(".//*[@id]")}

    def spell(self, user: Element) -> str:
        """Return the type that an element refers to. Qualifiers follow what they apply to."""
        used = self.types[user.get("type-id")]
        if used.tag == "pointer-type-def":
            return f"{self.spell(used)} *"
        if used.tag == "qualified-type-def":
            bare = self.spell(used)  # Some versions of abidw lose the const of a void.
            return bare + " const" * (used.get("const") == "yes" and bare != "void")
        if used.tag == "array-type-def":
            return f"{self.spell(used)}[{used[0].get('length')}]"
        if used.tag == "function-type":
            return self.signature(used)
        return used.attrib["name"].replace("_Bool", "bool")

    def signature(self, function: Element) -> str:
        *parameters, result = map(self.spell, function)
        return f"{result} ({', '.join(parameters)})"

    def public(self, tag: str) -> Iterator[Element]:
        return (
            each
            for each in self.corpus.iter(tag)
            if "include/tensorlift/" in each.get("filepath", "")
        )

    def facts(self) -> Iterator[str]:
        yield f"library {self.corpus.get('soname')}"
        functions = {each.get("name"): each for each in self.corpus.iter("function-decl")}
        for symbol in self.corpus.iter("elf-symbol"):
            name, version = symbol.get("name"), symbol.get("version")
            yield f"function {name}@{version}: {self.signature(functions[name])}"
        for alias in self.public("typedef-decl"):
            yield f"typedef {alias.get('name')}: {self.spell(alias)}"
        for enum in self.public("enum-decl"):
            for value in enum.iter("enumerator"):
                yield f"enum {enum.get('name')}: {value.get('name')} = {value.get('value')}"
        for struct in self.public("class-decl"):
            name, size = struct.get("name"), int(struct.attrib["size-in-bits"]) // 8
            grows = name in HANDED_OUT or struct[0][0].get("name") == "struct_size"
            yield f"struct {name}: {'grows from' if grows else 'has'} {size} bytes"
            for member in struct:
                offset = int(member.attrib["layout-offset-in-bits"]) // 8
                declaration = f"{member[0].get('name')}: {self.spell(member[0])}"
                yield f"struct {name}: at {offset:3}, {declaration}"


def constant_voids(source: str) -> Iterator[str]:
    """These are what abidw may lose."""
    for statement in re.split("[;{]", re.sub(r"(?s)/\*.*?\*/", "", source)):
        name = re.search(r"(\w+)\)?(\(|$)", statement)
        for position, part in enumerate(statement.split(",")):
            if name and "const void" in part:
                yield f"{name[1]} has a const void in place {position}"


def header_facts() -> Iterator[str]:
    headers = sorted((ROOT / "include/tensorlift").glob("*.h"))
    umbrella = (ROOT / "include/tensorlift/tensorlift.h").read_text()
    yield from (f"header tensorlift.h: {each}" for each in re.findall("#include .*", umbrella))
    for header in headers:
        yield f"header {header.name}"
        yield from (f"header {header.name}: {each}" for each in constant_voids(header.read_text()))
    macros = output_of("cc", "-dM", "-E", "-I", ROOT / "include", *headers)
    for name, value in re.findall(r"^#define (TL_\w+) (.*)", macros, re.MULTILINE):
        yield f"macro {name}" + f" = {value}" * (name != "TL_VERSION")


def flags_of(program: Path) -> dict[str, dict[str, bool]]:
    """Return each command's flags, and whether they take a value."""
    commands = re.findall(r"^  (\w+) ", output_of(program, "--help"), re.MULTILINE)
    helps = {command: output_of(program, command, "--help") for command in commands}
    return {
        command: {
            flag: bool(value) for flag, value in re.findall(r"^  (--\S+) (\S?)", text, re.MULTILINE)
        }
        for command, text in helps.items()
    }


def command_facts(program: Path) -> Iterator[str]:
    for command, flags in flags_of(program).items():
        usage = output_of(program, command, "--help").splitlines()[0]
        form = usage.removeprefix("usage: tensorlift ").removesuffix(" [options]")
        yield from (f"command {each}" for each in (form, re.sub(r"[][]", "", form)))
        yield from (f"command {command} {flag}" + " VALUE" * has for flag, has in flags.items())
        source = next(ROOT.glob(f"cli/**/{command}.c")).read_text()
        for key in re.findall(r'\\"(\w+)\\":|print_json_figure\(\w+, "(\w+)"', source):
            yield f"command {command} --json: key {''.join(key)}"
        if "print_json_warnings()" in source:
            yield f"command {command} --json: key warnings"
    for flag in ("--engine", "--cache", "--dtype"):
        refusal = subprocess.run([program, "load", "m", flag, "?"], capture_output=True, text=True)
        choices = re.findall("one of (.*), not", refusal.stderr)[0].split(", ")
        yield from (f"command load {flag} {choice}" for choice in choices)
    yield from (f"command {flag}" for flag in ("-h", "--version") if output_of(program, flag))


def setting_facts() -> Iterator[str]:
    for source in (*ROOT.glob("src/**/*.c"), *ROOT.glob("python/native/*.c")):
        names = re.findall(r'\("(TENSORLIFT_\w+)"', source.read_text())
        yield from (f"setting {name}" for name in names)


def python_facts(name: str, thing: Any) -> Iterator[str]:
    if inspect.isclass(thing):
        yield f"python {name}: a class"
        bases = (base for base in thing.__mro__ if base.__module__ == "builtins")
        yield from (f"python {name}: is a {each.__name__}" for each in bases if each is not object)
        native = (base for base in thing.__mro__[1:] if base.__module__ == "tensorlift._native")
        members = {name: value for base in native for name, value in vars(base).items()}
        members |= {**dict.fromkeys(inspect.get_annotations(thing)), **vars(thing)}
        for member, value in members.items():
            if member in PROTOCOLS:
                yield f"python {name}.{member}"
            elif not member.startswith("_") or (member == "__init__" and name not in NOT_MADE):
                yield from python_facts(f"{name}.{member}", value)
    elif inspect.isfunction(thing) or isinstance(thing, types.MethodDescriptorType):
        parameters = inspect.signature(thing).parameters.values()
        needed = [each.name for each in parameters if each.default is each.empty]
        yield f"python {name}: needs ({', '.join(needed)})"
        for position, each in enumerate(parameters):
            default = f" = {each.default!r}" * (each.default is not each.empty)
            place = "" if each.kind is each.KEYWORD_ONLY else f" {position}"
            kind = each.kind.description.replace("positional or keyword", "argument")
            kind = "argument" if each.name == "self" else kind
            yield f"python {name}: {kind}{place}, {each.name}{default}"
    else:
        yield f"python {name}"


def current_facts(build: Path) -> set[str]:
    facts = {*Library(build / "libtensorlift.so").facts(), *header_facts()}
    facts.update(command_facts(build / "tensorlift"), setting_facts())
    facts.add(f"python -m {importlib.import_module('tensorlift.run').__name__}")
    names = [f"{each}.{name}" for each in MODULES for name in importlib.import_module(each).__all__]
    for name in (*names, *RESULTS):
        module, _, member = name.rpartition(".")
        shown = member if name in RESULTS else name
        facts.update(python_facts(shown, getattr(importlib.import_module(module), member)))
    return facts


def _numbers(pattern: str, facts: Iterable[str]) -> Iterator[tuple[str, int, str]]:
    for match in filter(
        None, (re.match(rf"struct (\w+): {pattern} +(\d+)", fact) for fact in facts)
    ):
        yield match[1], int(match[2]), match.string


def breaks(recorded: set[str], current: set[str]) -> list[str]:
    """A new member must start past every size that its struct has had, since an older program
    leaves anything in its padding."""
    sizes = list(_numbers("(?:grows from|has)", recorded))
    now = {name: size for name, size, _ in _numbers("grows from", current)}
    outgrown = {fact for name, size, fact in sizes if "grows" in fact and size < now.get(name, 0)}
    found = [f"removed or changed: {fact}" for fact in recorded - current - outgrown]
    for name, offset, fact in _numbers("at", current - recorded):
        if any(offset < size for struct, size, _ in sizes if struct == name):
            found.append(f"inside the struct as it was released: {fact}")
    for fact in current - recorded if recorded else ():
        if any(f"@{node}:" in fact for node in CLOSED_NODES):
            found.append(f"in the version node of an earlier release: {fact}")
    return sorted(found)


def recorded_facts() -> set[str]:
    return set(RECORD.read_text().splitlines())


def main() -> None:
    recorded, current = recorded_facts(), current_facts(Path(sys.argv[1]))
    if found := breaks(recorded, current):
        sys.exit("\n".join(found))
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(recorded | current)))
    print(f"{len(current - recorded)} facts were added to {RECORD.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
