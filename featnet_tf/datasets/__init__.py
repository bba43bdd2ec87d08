"""Loaders of public data sets, and a synthetic click log."""
