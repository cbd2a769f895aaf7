"""Equations whose terms or noise need the field's values: transforms, drift and time steps.

Simulation steps with these, and inference evaluates terms and measures its own bias with them.
"""
