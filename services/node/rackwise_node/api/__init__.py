"""The servicers on the node's Unix socket."""
