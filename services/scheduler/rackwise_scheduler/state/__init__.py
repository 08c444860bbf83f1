"""What the scheduler holds in memory: mirrors of the other services, and its own bookings."""
