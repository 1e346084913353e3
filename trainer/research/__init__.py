"""The CLMTKD paper's comparisons. Nothing here is used to train a model that is shipped."""
