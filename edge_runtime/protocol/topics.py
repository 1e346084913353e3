"""Builds and parses `damsight/<site>/...` topics. A site's name contains no `/`, `+` or `#`."""

from collections.abc import Collection

ROOT = "damsight"

_ESCAPES = str.maketrans({sign: f"%{ord(sign):02X}" for sign in "%/+#"})


def escape_level(text: str) -> str:
    """Percent-encode `text` for use as one topic level. `urllib.parse.unquote` reverses it."""
    return text.translate(_ESCAPES)


def build_topic(site: str, *levels: str) -> str:
    """Join the root, `site` and the escaped `levels`.

    `build_topic("Alto", "score", "Weir 1/2")` is `damsight/Alto/score/Weir 1%2F2`.
    """
    return "/".join((ROOT, site, *map(escape_level, levels)))


def build_subtree_filter(site: str, *levels: str) -> str:
    """Return the filter for a topic and all its subtopics. The site "+" matches every site."""
    return build_topic(site, *levels) + "/#"


def split_topic(topic: str) -> tuple[str, list[str]]:
    """Return the site and the unescaped levels of `topic`. This is the inverse of `build_topic`."""
    _, site, *levels = topic.split("/")
    if "%" in topic:
        from urllib.parse import unquote  # lazy, since `--help` imports this module

        return site, list(map(unquote, levels))
    return site, levels


def map_levels_to_names(names: Collection[str]) -> dict[str, str]:
    """Map the escaped and unescaped form of each name to the name, since third-party publishers do not escape."""
    return {name: name for name in names} | {escape_level(name): name for name in names}
