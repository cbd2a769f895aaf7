"""Estimators for nonlinear equations, moving flows and noise that is multiplied by the field."""
