"""Reads and checks what callers give: jobs, pools, tenants, reservations, drains and MIG layouts. All of it is pure."""
