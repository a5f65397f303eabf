"""Findings, charts and the HTML report."""
