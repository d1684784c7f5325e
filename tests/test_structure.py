"""What docs/architecture.md says of the tree, where import-linter cannot see it."""

import ast
import inspect
import re
from pathlib import Path

import modelavg
from modelavg.options import OPTIONS

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "python" / "modelavg"
RUST_LAYERS = [
    ["error"],
    ["control", "memory", "random"],
    ["kernels"],
    ["linalg"],
    ["family", "predict"],
    ["data"],
    ["pass"],
    ["objective"],
    ["solver"],
    ["refit"],
    ["partitions"],
    ["python"],
    ["lib"],
]


def test_each_folder_of_the_core_uses_only_those_below_it():
    height = {name: number for number, layer in enumerate(RUST_LAYERS) for name in layer}
    for path in (ROOT / "src").rglob("*.rs"):
        own = path.relative_to(ROOT / "src").parts[0].removesuffix(".rs")
        code = re.sub(r"//.*", "", path.read_text(encoding="utf-8"))
        used = set(re.findall(r"crate::(\w+)", code))
        for group in re.findall(r"crate::\{([^;]*)\};", code):
            used.update(re.findall(r"(?<![:\w])(\w+)", group))
        upwards = [name for name in used - {own} if height[name] >= height[own]]
        assert not upwards, f"{path} uses {upwards}"


def test_no_module_imports_a_public_name_from_the_package():
    modules = {path.name.partition(".")[0] for path in PACKAGE.iterdir()}
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module == "modelavg":
                assert {alias.name for alias in node.names} <= modules, path


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {own.name: own.default for own in parameters if own.kind is own.KEYWORD_ONLY}


def test_the_signatures_have_the_listed_options():
    of_formulas = keywords(modelavg.fit)
    of_arrays = keywords(modelavg.fit_arrays)
    assert list(of_formulas) == list(OPTIONS)
    del of_arrays["factors"]
    assert of_arrays.items() <= of_formulas.items()
    assert of_formulas.keys() - of_arrays.keys() == {"smooth", "varying", "smooth_df", "functions"}
