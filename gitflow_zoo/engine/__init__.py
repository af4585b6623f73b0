"""The reconciliation loop, and the components that connect it to Git, the forge and the workers."""
