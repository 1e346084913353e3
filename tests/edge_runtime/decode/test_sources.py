import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from edge_runtime.decode.filters import merge_overlapping_filters
from edge_runtime.errors import SiteError
from tests.support.decoding import NOW, build_source_toml, create_decoder


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (build_source_toml("a/#/b", "json"), "is no MQTT filter"),
        (build_source_toml("a/b+", "json"), "is no MQTT filter"),
        (build_source_toml("", "json"), "is no MQTT filter"),
        (build_source_toml("$share/a/b", "json"), "is no MQTT filter"),
        (build_source_toml("a", "xml"), "xml"),
        (build_source_toml("a", "number"), "give `channel`"),
        (build_source_toml("a", "number", 'channel = "Levl"'), "no channel 'Levl': is it 'Level'?"),
        (build_source_toml("a", "json", 'channels = { pressure = "PZ1" }'), "with the channel first"),
        (build_source_toml("a", "json", 'channels = { PZ1 = "p", PZ2 = "p" }'), "'p' to 2 channels"),
        (build_source_toml("a", "json", "channels = {}"), "is empty"),
        (build_source_toml("a", "json", 'channel = "PZ1"'), '`channel` is not for format "json"'),
        (build_source_toml("a", "json", 'name = "id"'), "needs `values`"),
        (build_source_toml("a", "json", 'time_format = "DD/MM/YYYY"'), "needs a year"),
        (build_source_toml("a", "json", 'time_format = "%Y-%M-%d %H:%M"'), "needs a year"),
        (build_source_toml("a", "json", 'timezone = "CEST"'), "no time zone"),
        (build_source_toml("a", "senml", 'timezone = "UTC"'), "`timezone` is not for"),
        (build_source_toml("spBv1.0/#", "sparkplug"), "spBv1.0/GROUP/+/NODE"),
    ],
)
def test_invalid_source_is_rejected_when_site_is_parsed(text, expected_message):
    with pytest.raises(SiteError, match=rf"sources\[1\].*{re.escape(expected_message)}"):
        create_decoder(build_source_toml("fine", "json") + text)


def test_wildcard_filter_ignores_damsight_output_topics():
    decode_message = create_decoder(build_source_toml("#", "json"))
    assert decode_message.topics == ["#"]
    assert decode_message("damsight/alto/score/PZ1", {"time": NOW, "PZ1": 1})[:2] == ([], [])
    assert decode_message("damsight/alto/in/PZ1", {"time": NOW, "value": 1})[:2] == ([("PZ1", NOW, 1)], [])


def test_a_topic_without_a_source():
    assert create_decoder()("old/topic", "1").refusals == ["no source in the site file has this topic"]


FILTERS = st.builds(
    lambda levels, last: "/".join([*levels, last]),
    st.lists(st.sampled_from("ab+"), max_size=2),
    st.sampled_from("ab+#"),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(FILTERS, max_size=5), st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map("/".join))
def test_subscribed_topic_matches_exactly_one_merged_filter(filters, topic):
    matches = sum(
        topic_matches_sub(topic_filter, topic) for topic_filter in merge_overlapping_filters(filters)
    )
    assert any(topic_matches_sub(topic_filter, topic) for topic_filter in filters) <= matches <= 1
