"""Reads the power of PDUs and chassis over Redfish, DMTF's HTTP API for hardware."""
