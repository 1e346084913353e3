"""The topics and payloads that gateways and the centre exchange. docs/topics.md shows them."""
