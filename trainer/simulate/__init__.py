"""Simulated dams, where the truth is known. Their physics is deliberately not the model's own."""

from trainer.simulate.dam import KINDS, SimulatedDam, simulate_dam
from trainer.simulate.faults import inject_drift, inject_step
from trainer.simulate.filling import simulate_filling

__all__ = ["KINDS", "SimulatedDam", "inject_drift", "inject_step", "simulate_dam", "simulate_filling"]
