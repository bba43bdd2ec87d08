"""Layers that map encoded columns to fields, `[B, M, D]`."""
