"""The central side of an update.

`signing` creates releases, `delivery` publishes them to a broker and reads the gateways' reports, and `rollout`
sends them to many sites in waves.
"""
