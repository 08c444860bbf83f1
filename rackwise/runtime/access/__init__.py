"""Who is calling, and what each RPC asks of its caller and of the server."""
