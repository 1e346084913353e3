"""Model updates on a gateway: verification, activation and roll-back.

`protocol.release` defines the signed messages, and `trust` decides which are valid. `downlink` fetches them and the
model's parts from the broker. `shadow_run` scores the dam's `recent` readings with the new model, and `comparison`
compares it with the running one. `updater` drives a release through these steps, and `model_repository` persists
each step.
"""
