"""The detector of emergencies: sustained acceleration of a point, with or without a model."""
