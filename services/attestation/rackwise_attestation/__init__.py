"""Attestation alone owns challenges and verdicts."""
