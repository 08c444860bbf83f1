"""The identity provider with the groups' mappings, and each sign-in's sealed refresh token."""

from rackwise.runtime.store.migrating import create_resource_table

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    create_resource_table("sign_in_settings")
    create_resource_table("refresh_tokens")
