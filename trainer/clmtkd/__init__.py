"""Clustered multi-teacher knowledge distillation, after the CLMTKD paper. Equation numbers are its own."""
