"""Limits on what a tenant, a user, a class of work or outside work may use."""
