"""Runs each page's `sh` and `python` blocks in order on small simulated data, and checks its other blocks and links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from lacunary.cli.main import app
from lacunary.graph.shop import simulate_shop
from lacunary.graph.simulate import simulate
from lacunary.io import limits
from lacunary.links import LinkSettings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXECUTED_LANGUAGES = ("sh", "python")
CLI = get_command(app)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_executed_blocks(page):
    blocks = CODE_BLOCK.findall(page.read_text())
    return [(language, code) for language, code in blocks if language in EXECUTED_LANGUAGES]


def read_unexecuted_commands(page):
    """Return the `lacunary ...` command lines in a page's inline code and in the blocks that are not run."""
    text = page.read_text()
    snippets = [code for language, code in CODE_BLOCK.findall(text) if language not in EXECUTED_LANGUAGES]
    snippets += re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", text).replace("\n", " "))
    return re.findall(r"^(?:\$ )?(lacunary [^#\n]+)", "\n".join(snippets).replace("\\\n", " "), re.MULTILINE)


def find_unknown_arguments(command_line):
    """Return the subcommand or the options in `command_line` that the CLI does not define."""
    command, arguments = CLI, command_line.split()[1:]
    # An upper-case word is a placeholder, and not a subcommand.
    while hasattr(command, "commands") and arguments and arguments[0][0].islower():
        name = arguments.pop(0)
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    defined = {"--help", *(option for item in command.params for option in (*item.opts, *item.secondary_opts))}
    options = re.findall(r"(?<![^\s\[(|])--?[a-z][\w-]*", " ".join(arguments))
    return [option for option in options if option not in defined]


def read_anchors(page):
    """Return the anchors that GitHub generates for a page's headings."""
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in read_anchors(target))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    simulation, pairs = simulate(100, 400, 2_500).with_test_pairs()
    simulation.write(directory)
    pairs.write_csv(directory / "pairs.csv")
    simulate_shop(150, 100, 6).write(directory / "shop")
    shutil.copy(directory / "shop" / "orders.csv", directory)
    return directory


@pytest.mark.parametrize("page", [page for page in PAGES if read_executed_blocks(page)], ids=get_page_id)
def test_examples_run(page, data_directory, tmp_path, monkeypatch):
    shutil.copytree(data_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "localhost")
    namespace = {}
    for language, code in read_executed_blocks(page):
        if language == "python":
            exec(code, namespace)
        else:
            result = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert result.returncode == 0, f"{code}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_unexecuted_commands_exist(page):
    commands = read_unexecuted_commands(page)
    assert {line: unknown for line in commands if (unknown := find_unknown_arguments(line))} == {}


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("lacunary links fit my-graph -o MODEL [--no-header]", []),
        ("lacunary links train GRAPH", ["train"]),
        ("lacunary links serve MODEL [--port 1|--socket PATH] -k 3", ["--socket", "-k"]),
    ],
)
def test_unknown_arguments_are_detected(command_line, expected):
    assert find_unknown_arguments(command_line) == expected


def test_synopsis_lists_every_command():
    synopsis = (ROOT / "docs" / "reference" / "commands.md").read_text()
    commands = [
        f"lacunary {tool} {name}" for tool, group in CLI.commands.items() for name in getattr(group, "commands", [""])
    ]
    assert [command for command in commands if command not in synopsis] == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)]+)\)", CODE_BLOCK.sub("", page.read_text()))
    assert [link for link in links if not is_valid_link(page, link)] == []


def test_reference_lists_every_link_setting_and_limit():
    text = "".join(page.read_text() for page in (ROOT / "docs" / "reference").iterdir())
    assert all(re.search(rf"`\[*{name}\]*`", text) for name in LinkSettings.model_fields)
    assert all(f"{limit:,}" in text for limit in (limits.ID_LENGTH, limits.COLUMNS, limits.MATRIX_SIDE))
