"""Divides days among processes or machines."""
