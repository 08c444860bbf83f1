"""The gRPC server that every service runs in, and what surrounds each call."""
