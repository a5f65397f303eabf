"""Compare, report and replay for allocbench and other Google Benchmark results."""

__version__ = "0.1.0"
