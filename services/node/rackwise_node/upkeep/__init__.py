"""Active checks of idle cards, and the repair of faulty ones."""
