"""How a process proves who it is, and learns who its callers are. `access/` says what they may then do.

| Module | Holds |
|---|---|
| `roles` | The permissions of each role |
| `authenticators` | How a call's token or certificate becomes a `Caller` |
| `credential_copy` | A service's own copy of the credentials, which lasts through outages |
| `socket_callers` | The same question on a node's socket, which has no copy |
| `certificates` | Keys, requests, signing, and what a certificate says |
| `own_certificate`, `joining` | This process's certificate: how it gets the first, and renews it |
"""
