"""Helpers that are independent of schemas and models."""
