"""Turns submissions into jobs, and jobs into attempts: arrays, dependencies, retries and replicas."""
