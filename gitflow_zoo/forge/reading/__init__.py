"""The `ForgeReader` of the hosted forges, which serves the `forge_read` capability."""
