"""The manual's examples run, and it names everything that is public."""

import doctest
import pkgutil
import re
import runpy
import shlex
import shutil
from dataclasses import fields

import numpy as np
import pytest
from click.testing import CliRunner
from oracles import MODELS, ROOT, TINY

import paclti
from paclti.cli.main import commands
from paclti.common.settings import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)


def text(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(text(page))], ids=lambda page: page.stem)
@pytest.mark.long
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(MODELS, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in EXAMPLE.findall(text(page)):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^paclti (.*)", code, re.MULTILINE):
            result = CliRunner().invoke(commands, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == 0, (line, result.stderr)


@pytest.mark.parametrize(("script", "printed"), [("own_prior", "your own"), ("own_model", "ln D2 = ")])
@pytest.mark.long
def test_numpyro_examples_run(script, printed, capsys):
    runpy.run_path(str(MODELS / f"{script}.py"))
    assert printed in " ".join(capsys.readouterr().out.split())


def test_the_reference_lists_the_public_surface(cert):
    reference = text(ROOT / "docs" / "reference.md")
    for name in [*paclti.__all__, *cert.to_dict()]:
        assert re.search(rf"`{name}\b", reference), name
    assert all(f"| {each.metadata['meaning']} |" in reference for each in fields(Settings) if each.metadata)
    assert all(f"paclti {command}" in reference for command in commands.commands)


def test_the_api_page_has_each_public_name_where_it_is_defined():
    listed = re.findall(r"^::: (\S+)", text(ROOT / "docs" / "api.md"), re.MULTILINE)
    assert {pkgutil.resolve_name(each) for each in listed} >= {getattr(paclti, name) for name in paclti.__all__}


def test_every_warning_code_is_explained():
    source = "".join(map(text, (ROOT / "src").rglob("*.py")))
    codes = set(re.findall(r'(?:Notice\(|advice\(|departure[(,])\s*"(\w+)"', source))
    assert codes and [code for code in codes if f"`{code}`" not in text(ROOT / "docs" / "certificate.md")] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[#)]", text(page)):
            assert (page.parent / target).exists(), (page.name, target)


@pytest.mark.long
def test_the_docstrings_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, x = paclti.running_example().simulate(1000)
    names = {"paclti": paclti, "np": np, "y": y, "x": x, "cert": paclti.certify(y, x, order=2, **TINY)}
    for name in set(paclti.__all__) - {"InputError", "PacltiError"}:
        tests = doctest.DocTestFinder().find(getattr(paclti, name), name, globs=names)
        assert any(test.examples for test in tests), name
        assert not any(doctest.DocTestRunner().run(test).failed for test in tests), name
