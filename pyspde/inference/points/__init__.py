"""Estimators for values at points, and for local averages."""
