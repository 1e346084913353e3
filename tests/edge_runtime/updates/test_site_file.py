"""Edits to a site file's text, built from command-line assignments."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.errors import SiteError
from edge_runtime.protocol.orders import Edit, EditableSettings
from edge_runtime.updates.site_file import apply_edits, describe_edit, get_editable_values, mask_secret
from export.release.site_changes import build_edits

TABLES = """
name = "alto"  # the upper dam

[channels.P1]  # on the crest
role = "point"
limits = { high = 100 }

[[channels.P1.calibration]]  # from the maker's sheet
scale = 2

[gateway.uplink]
url = "mqtts://centre.example"

[channels."Weir 1.5"]
role = "point"
limits.low = 3

[[alerts.routes]]
name = "duty"
to = ["mailtos://duty:secret@dam.example"]

[[alerts.routes]]
name = "owner"
to_file = "owner.urls"
"""
INLINE = """
name = "alto"  # the upper dam
channels = { P1 = { role = "point" }, "Weir 1.5" = { role = "point" } }
alerts = { routes = [{ name = "duty", to = ["mailtos://duty:secret@dam.example"] }] }
"""
BARE = 'name = "alto"  # the upper dam\n[channels.P1]\nrole = "point"\n'


def build_editable_settings(text):
    values = get_editable_values(tomllib.loads(text))
    return EditableSettings(1, [(key, mask_secret(key, value)) for key, value in values.items()], [])


CHANGES = [
    {"assign": ["channels.P1.limits.high = 120.5"]},
    {"assign": ['channels."Weir 1.5".limits = { low = 1, rate = 2 }']},
    {"assign": ['channels.P9 = { role = "point", unit = "mm\\n\\"#" }']},
    {"assign": ['alerts.routes.duty.to = ["jsons://hook.example/key"]']},
    {"assign": ['alerts.routes.night = { to = ["jsons://hook.example/key"], level = "alarm" }']},
    {"append": ["channels.P1.calibration = { from = 2024-03-01T10:00:00, offset = -1.2 }"]},
    {"append": ["channels.P1.exclude = { from = 2024-03-01, until = 2024-03-05 }"]},
    {"remove": ['channels."Weir 1.5"']},
    {"remove": ["channels.P1.limits"]},
    {"remove": ["alerts.routes.duty"]},
]


@settings(max_examples=60)
@given(st.sampled_from([TABLES, INLINE, BARE]), st.lists(st.sampled_from(CHANGES), min_size=1, max_size=4))
def test_changes_take_effect_keep_the_rest_and_can_be_undone(original, changes):
    text, undo_stack = original, []
    for change in changes:
        try:
            edits = build_edits(build_editable_settings(text), **change)
        except SiteError as error:
            assert any(
                text in str(error)
                for text in ("change nothing", "is not among", "have no `role`", "rising `from`")
            )
            continue
        text, undo = apply_edits(text, edits)
        values = get_editable_values(tomllib.loads(text))
        assert [values.get(edit.key) for edit in edits] == [edit.new for edit in edits]
        assert "secret" not in repr([*map(describe_edit, undo), build_editable_settings(text)])
        undo_stack.append(undo)
    for undo in reversed(undo_stack):
        text, _ = apply_edits(text, undo)
    assert get_editable_values(tomllib.loads(text)) == get_editable_values(tomllib.loads(original))
    assert "# the upper dam" in text


def test_a_new_calibration_leaves_the_comments_of_the_old_ones():
    text, _ = apply_edits(TABLES, build_edits(build_editable_settings(TABLES), **CHANGES[5]))
    assert "# from the maker's sheet" in text and "# on the crest" in text


@pytest.mark.parametrize(
    ("key", "old", "new", "expected_message"),
    [
        (("gateway", "uplink", "url"), None, '"mqtts://other.example"', "only at the gateway"),
        (("alerts", "routes", "owner", "to_file"), None, '"other"', "only at the gateway"),
        (("alerts", "routes", "duty", "name"), None, '"other"', "only at the gateway"),
        (("channels", "P1", "unit"), None, '"mm"\n[page]\nlisten = "0.0.0.0"', "more than one value"),
        (("channels", "P1", "limits"), None, "{ high = 1 }", "name each of its keys"),
        (("channels", "P1", "role", "below"), None, "1", "does not fit"),
        (("channels", "P1", "limits", "high"), "90", "120", "it is now 100"),
    ],
)
def test_forbidden_edits_are_rejected(key, old, new, expected_message):
    with pytest.raises(SiteError, match=expected_message):
        apply_edits(TABLES, [Edit(key, old, new)])


def test_masked_url_does_not_overwrite_the_real_one():
    with pytest.raises(SiteError, match="write each in full"):
        build_edits(
            build_editable_settings(TABLES),
            ['alerts.routes.duty.to = ["mailtos://...", "jsons://hook.example"]'],
        )


def test_an_address_cannot_name_a_file_of_the_gateway():
    with pytest.raises(SiteError, match="option 'template'"):
        build_edits(
            build_editable_settings(TABLES),
            ['alerts.routes.duty.to = ["workflows://hook.example/a/b?template=uplink.key"]'],
        )
