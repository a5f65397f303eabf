"""Allocation traces: converting PyTorch snapshots, and replaying them."""
