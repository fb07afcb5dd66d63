"""The Python package keeps its subpackages in order, and its imports have no circles."""

import ast
import graphlib
from collections import Counter
from importlib.util import resolve_name

from support import ROOT

SOURCE = ROOT / "python"
# Each imports only those after it.
LAYERS = [
    "public",
    "_plugins",
    "_dropin",
    "_api",
    "_state",
    "_delta",
    "_distributed",
    "_through",
    "_into",
    "_frameworks",
    "_core",
    "_errors",
    "_native",
]
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for pattern in ("*.py", "*.pyi")
    for path in (SOURCE / "tensorlift").rglob(pattern)
}


def imported_by(path):
    """Imports in functions and under TYPE_CHECKING count too."""
    package = ".".join(path.parent.relative_to(SOURCE).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{base}.{each.name}" for each in node.names):
                yield name if name in FILES else base


IMPORTS = {
    module: {name for name in imported_by(path) if name.partition(".")[0] == "tensorlift"}
    for module, path in FILES.items()
}


def layer_of(module):
    top = module.removeprefix("tensorlift.").partition(".")[0]
    return top if top.startswith("_") else "public"


def test_every_module_has_a_layer():
    assert set(map(layer_of, FILES)) == set(LAYERS)


def test_every_import_names_a_module_that_exists():
    assert sum(map(len, IMPORTS.values())) > 100
    assert set().union(*IMPORTS.values()) <= FILES.keys()


def test_a_layer_imports_only_those_after_it():
    assert [
        (module, used)
        for module, imports in IMPORTS.items()
        for used in imports
        if LAYERS.index(layer_of(used)) < LAYERS.index(layer_of(module))
    ] == []


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_no_folder_has_more_than_twenty_modules():
    assert max(Counter(path.parent for path in FILES.values()).values()) <= 20


def test_a_subpackage_imports_none_of_its_modules_by_itself():
    """Otherwise one call would pay for the imports of all, PyTorch among them."""
    for module, path in FILES.items():
        if path.name == "__init__.py" and module != "tensorlift":
            assert not [name for name in IMPORTS[module] if name.startswith(f"{module}.")]
