"""The messages and stubs of package `rackwise.v1`. Run `make generate` after changing proto/."""
