"""The package as a whole: one vocabulary, and imports that point down."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import psam_sd as ps

SOURCE = Path(ps.__file__).parent
LAYERS = [
    {"cli"},
    {"_run"},
    {"io", "pp", "seg", "tl", "pl", "datasets"},
    {"references"},
    {"_sdata"},
    {"_tiles"},
    {"_errors", "_limits", "_logging", "_methods", "_sheets", "_version"},
    {"_kernels"},
]
PUBLIC = {
    f"{space}.{name}": getattr(getattr(ps, space), name)
    for space in ("io", "pp", "seg", "tl", "pl", "datasets")
    for name in getattr(ps, space).__all__
} | {"run": ps.run}
SHARED_DEFAULTS = {"table_key": "psam", "image_key": None, "key_added": None, "ax": None, "aliases": None}


def test_imports_point_down():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    upwards = []
    for path in SOURCE.rglob("*.py"):
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, part in ((f"{base}{alias.name}._run").split(".")[:2] for alias in node.names):
                    # The package itself exports `run`, so importing it whole counts as importing that.
                    if package == "psam_sd" and depth.get(part, depth["_run"]) < depth[own]:
                        upwards.append(f"{path.relative_to(SOURCE)}: {part}")
    assert not upwards


@pytest.mark.parametrize("name", PUBLIC)
def test_signatures_are_consistent(name):
    assert inspect.getdoc(PUBLIC[name])
    if inspect.isclass(PUBLIC[name]):
        return
    parameters = inspect.signature(PUBLIC[name]).parameters
    assert all(one.annotation is not one.empty for one in parameters.values())
    assert not {"seed", "random_state", "inplace", "copy"} & set(parameters)
    for key, default in SHARED_DEFAULTS.items():
        if key in parameters:
            assert (parameters[key].kind, parameters[key].default) == (inspect.Parameter.KEYWORD_ONLY, default)


def test_a_run_loads_no_heavy_library():
    heavy = {"torch", "scanpy", "squidpy", "spatialdata_plot", "cellpose", "ashlar", "onnxruntime"}
    code = f"import sys, psam_sd; psam_sd.run; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
