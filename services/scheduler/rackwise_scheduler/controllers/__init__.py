"""What changes allocations without a call: leases, deadlines and alerts."""
