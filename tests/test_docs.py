"""Run the examples of the README, the manual, the tutorials' prose and the commands' help."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path
from textwrap import dedent

import pytest
from example_files import provide
from slurm import one_node_slurm

import psam_sd as ps
from psam_sd.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```(\S*)[^\n]*\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
# `make docs` runs the code cells.
NOT_RUN_HERE = {"text", "yaml", "{toctree}", "{eval-rst}", "{code-cell}"}
# CI runs these itself.
INSTALLS = re.compile(r"^(make |\S*pip install |python -m venv ).*\n", re.MULTILINE)
# The one step that is the reader's.
FILL_IN = ("# then fill in your classes", "&& cp filled.xlsx references.xlsx")
# The others are slow, or need torch, Ashlar or SLURM.
QUICK = {"README.md", "getting-data-in.md", "method.md", "quality.md", "references.md", "storage.md"}

PAGES = {
    page.name: BLOCK.findall(page.read_text(encoding="utf-8"))
    for pattern in ("*.md", "docs/*.md", "tutorials/*.md")
    for page in sorted(ROOT.glob(pattern))
} | {
    f"psam {name} --help": [("console", dedent(command.help.partition("Example:\n")[2]))]
    for name, command in main.commands.items()
    if "Example:" in command.help
}
EXAMPLES = {
    name: examples
    for name, blocks in PAGES.items()
    if (examples := [(language, code) for language, code in blocks if language in ("python", "console")])
}


@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_every_block_is_run_or_is_data(page):
    assert {language for language, _ in PAGES[page]} <= {"python", "console", *NOT_RUN_HERE}


@pytest.fixture
def slurm(page, tmp_path_factory):
    if any("sbatch" in code for _, code in EXAMPLES[page]):
        yield from one_node_slurm(tmp_path_factory.mktemp("slurm"))
    else:
        yield


@pytest.mark.parametrize(
    "page", [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.extras]) for name in EXAMPLES]
)
def test_examples_run(page, slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    examples = [(language, code.replace(*FILL_IN)) for language, code in EXAMPLES[page]]
    provide("\n".join(code for _, code in examples))
    namespace = {}
    for language, code in examples:
        if language == "python":
            exec(code, namespace)
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", INSTALLS.sub("", code)], check=True, timeout=600)


def test_the_reference_tables_of_the_manual_can_be_read(tmp_path):
    read = []
    for language, table in PAGES["references.md"]:
        if language in ("text", "yaml"):
            (path := tmp_path / ("table.csv" if language == "text" else "table.yaml")).write_text(table)
            read.append(ps.References.read(path))
    assert len(read) == 3
    assert all(references.classes[0] == "CD4 T cell" for references in read)
