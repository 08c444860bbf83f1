"""The node service owns one host's hardware. It only dials out; its own API is a Unix socket."""
