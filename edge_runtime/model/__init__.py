"""The model file, the factors that it takes, and how it is run."""
