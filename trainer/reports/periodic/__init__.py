"""The periodic surveillance report: what a dam did in a month or a year, for its owner and the regulator.

`record` collects the readings, scores and log. `findings` summarises each channel, using `completeness`,
`episodes` and `changes`. `concerns` says what is wrong with a point, and `ranking` groups and orders the points.
`assessments` holds what the engineer has written. `page` and `tables` write the output, using `charts` and `layout`.
"""
