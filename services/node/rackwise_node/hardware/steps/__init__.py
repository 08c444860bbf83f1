"""Changes to hardware. Each can be applied again, and undone."""
