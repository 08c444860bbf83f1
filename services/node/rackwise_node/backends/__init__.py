"""One backend for each GPU vendor, and a simulated one, all behind `interface.Backend`."""
