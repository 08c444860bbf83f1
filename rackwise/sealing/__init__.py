"""Private. Seal and Open: authenticated encryption behind one interface.

| To | Seal with | Open with |
|---|---|---|
| keep data at rest | `KeyRing`: AES-256-GCM under versioned keys | the same ring |
| send it end to end | `RecipientKey`: HPKE with ML-KEM-768 and X25519 | that recipient's `PrivateKey` |

`key_files` keeps each kind of key in a file.
"""

from rackwise.sealing.hybrid import PrivateKey, RecipientKey
from rackwise.sealing.interface import Opener, Sealer, SealError
from rackwise.sealing.key_ring import KeyRing
