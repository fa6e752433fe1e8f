"""The README and the manual: their links lead somewhere, their commands exist, and their configs load.

tests/manual/ runs the commands.
"""

import re
import shlex

import click
import pytest

from authz.config.file import SECTIONS
from authz.config.yamlparse import parse_yaml
from capgate.cli import cli
from capgate.config import ConfigDocument
from tests.manual.pages import PAGES, blocks, steps
from tests.support.programs import ROOT

each_page = pytest.mark.parametrize("page", PAGES)


def command_lines(text):
    """The arguments of each `capgate`, up to the shell's next operator, whether or not a test runs it."""
    for step in steps(text):
        if found := re.match(r"capgate (.*?)(?: [|&>].*)?$", step.text):
            yield shlex.split(found[1], comments=True)


def anchors(text):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall("^#+ (.*)", text, re.M)}


def leaves(command, path=()):
    if not isinstance(command, click.Group):
        yield path, command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from leaves(command.get_command(context, name), (*path, name))


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = ((ROOT / page).parent / target).resolve() if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path.read_text("utf-8")), f"{target}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if page != "README.md" and page not in PAGES["README.md"]] == []


@each_page
def test_commands_take_their_options(page):
    commands = dict(leaves(cli))
    for words in command_lines(PAGES[page]):
        [path] = [path for path in commands if tuple(words[: len(path)]) == path]
        commands[path].make_parser(click.Context(commands[path])).parse_args(words[len(path) :])


def test_every_command_is_named_somewhere():
    manual = "".join(PAGES.values())
    assert [name for name in cli.list_commands(click.Context(cli)) if f"capgate {name}" not in manual] == []


def test_every_key_of_the_config_is_named_somewhere():
    schema = ConfigDocument.model_json_schema()
    keys = {key for shape in (schema, *schema["$defs"].values()) for key in shape.get("properties", ())}
    code = re.findall(r"```.*?```|`.*?`", "".join(PAGES.values()), re.DOTALL)
    assert keys - set(re.findall(r"\w+", " ".join(code))) == set()


@each_page
def test_configs_load(page):
    for block in [text for language, text in blocks(PAGES[page]) if language == "yaml"]:
        data, _ = parse_yaml(block, page)
        if isinstance(data, dict) and data.keys() & set(SECTIONS) - {"version"}:
            ConfigDocument.model_validate({"version": 1} | data)
