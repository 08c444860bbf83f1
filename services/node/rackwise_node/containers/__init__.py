"""What a container engine sees of Rackwise: CDI specs, the hooks that they name, and the engine's own commands."""
