"""Exact metrics, compiled metrics and confidence intervals."""
