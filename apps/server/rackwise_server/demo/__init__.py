"""`rackwise demo`: real jobs on a simulated fleet."""
