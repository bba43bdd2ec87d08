"""Batch prediction and evaluation."""
