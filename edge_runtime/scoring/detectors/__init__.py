"""The checks that determine a status, one per module. `interface` defines the protocol of those that use the model."""
