"""What a container engine sees of Rackwise: CDI specs, the hook that they name, and the engine's own commands."""
