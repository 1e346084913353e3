"""The training pipeline from a history to a model file, and the metadata that the file stores for each point."""
