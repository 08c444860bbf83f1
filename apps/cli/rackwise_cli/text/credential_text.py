"""Credentials, in words."""

from rackwise._sdk.identity_calls import role_word
from rackwise.v1 import credential_pb2 as pb
from rackwise_cli.output import local_time


def describe(credential: pb.Credential) -> str:
    until = f", until {expiry(credential)}" if credential.HasField("expire_time") else ""
    return f"{credential.holder} ({role_word(credential.role)}{until})"


def expiry(credential: pb.Credential) -> str:
    """A sign-in's expiry keeps moving, so its end says more."""
    return local_time(credential.sign_in.end_time) or local_time(credential.expire_time) or "never"
