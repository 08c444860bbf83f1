"""Changes the cards as the assignment asks: their modes, power limits, scrubs, passthrough and turns."""
