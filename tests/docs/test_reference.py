"""The manual's hand-written lists of commands, options and keys agree with the code."""

import re

import msgspec.inspect

from edge_runtime.site.file import Site
from export.hub.settings import HubSettings
from tests.docs.test_manual import PAGES, PROGRAMS

# Their options are those of mypy, pip, the installer and the benchmarks.
PAGES_WITH_OTHER_PROGRAMS = ("architecture.md", "install-gateway.md", "figures.md")
# Their tables headed "Key" describe messages and the model file.
PAGES_WITH_OTHER_KEYS = ("topics.md", "model-file.md", "methods.md")
COMMANDS = [
    program.get_command(None, name) for program in PROGRAMS.values() for name in program.list_commands(None)
]


def find_code_words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]*`", text, re.DOTALL))))


def read_pages(skipped_names=()):
    return "\n".join(path.read_text() for name, path in PAGES.items() if name not in skipped_names)


def collect_keys(type_info):
    """Return the TOML keys of the msgspec `type_info` and of all types within it."""
    fields = getattr(type_info, "fields", ())
    inner_types = [
        *(field.type for field in fields),
        *getattr(type_info, "types", ()),
        *(
            getattr(type_info, name)
            for name in ("type", "item_type", "value_type")
            if hasattr(type_info, name)
        ),
    ]
    return {field.encode_name for field in fields}.union(*map(collect_keys, inner_types))


KEYS = collect_keys(msgspec.inspect.type_info(Site)) | collect_keys(msgspec.inspect.type_info(HubSettings))


def test_every_command_and_key_is_documented():
    names = {name for program in PROGRAMS.values() for name in program.list_commands(None)}
    assert len(KEYS) > 100
    assert (names | KEYS) - find_code_words(read_pages()) == set()


def test_every_documented_option_exists():
    options = {name for command in COMMANDS for p in command.params for name in (*p.opts, *p.secondary_opts)}
    words = find_code_words(read_pages(PAGES_WITH_OTHER_PROGRAMS))
    assert {word for word in words if re.match("--[a-z]", word)} - options == {"--help"}


def test_every_key_in_a_table_of_keys_exists():
    tables = re.findall(r"^\| Key\b.*\n((?:\|.*\n)+)", read_pages(PAGES_WITH_OTHER_KEYS), re.MULTILINE)
    documented_keys = find_code_words(" ".join(re.findall(r"^\| (.*?) \|", "".join(tables), re.MULTILINE)))
    assert len(documented_keys) > 80
    assert documented_keys - KEYS == {"NAME"}
