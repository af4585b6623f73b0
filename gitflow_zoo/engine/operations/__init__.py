"""The operations that implement the methods of `Zoo`."""
