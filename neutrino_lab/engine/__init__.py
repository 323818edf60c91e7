"""Runs and instruments kernels."""
