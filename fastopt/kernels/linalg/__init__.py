"""Matrix products in vector registers."""
