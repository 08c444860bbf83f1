"""What servicers and controllers may read. It follows the store and the other services; `state.py` is its front."""
