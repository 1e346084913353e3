"""Export trained networks to a model file. Only this part of `export` needs the train extra."""
