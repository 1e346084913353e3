"""Alerting: converts readings, scores and faults to alerts, and alerts to notifications.

`engine` calls each `source`: `reading_source`, `silence`, `gauges`, `states`, `health` and `edits`. `conditions`
derives a channel's conditions from its verdicts, which `episodes` takes as they arrive and `reconciliation` from the
stored `record`. `active` holds one alert per condition and applies the transitions of `lifecycle` and `worsening`;
it ends or lowers one only with a `justification`. `annunciator` stores the alerts, `dispatch` decides when and to
which routes notifications go, `notification` formats them, and `notifier` delivers them.
"""
