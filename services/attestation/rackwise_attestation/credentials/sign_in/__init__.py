"""Signing in through an OpenID provider. docs/sign-in.md describes it."""
