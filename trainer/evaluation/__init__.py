"""Back-tests of a model against rival methods, and of its alarms against injected faults."""
