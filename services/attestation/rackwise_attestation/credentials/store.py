"""The table of the credentials that are in force. The ledger has those that have ended."""

from pathlib import Path

from rackwise.runtime.store.collection import Collection
from rackwise.runtime.store.tables import resource_table
from rackwise.v1.credential_pb2 import Credential
from rackwise.v1.sign_in_pb2 import SignInSettings

MIGRATIONS = Path(__file__).with_name("migrations")
CREDENTIALS = resource_table("credentials")
BARRED_MEMBERS = resource_table("barred_members")
"""A node or a service that was revoked, as a credential that has only its holder."""
SIGN_IN_SETTINGS = resource_table("sign_in_settings")
REFRESH_TOKENS = resource_table("refresh_tokens")


def barred_collection() -> Collection[Credential]:
    return Collection(Credential, BARRED_MEMBERS, lambda credential: credential.holder)


def credential_collection() -> Collection[Credential]:
    return Collection(Credential, CREDENTIALS, lambda credential: credential.id)


def sign_in_settings_collection() -> Collection[SignInSettings]:
    return Collection(SignInSettings, SIGN_IN_SETTINGS, lambda _: "sign-in")
