"""The `rackwise` command. Only the commands that run services, `detect`, `doctor` and `replay` import them."""
