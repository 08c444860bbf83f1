"""Inventory alone owns nodes, devices, labels, health and liveness."""
