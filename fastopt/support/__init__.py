"""Small tools that the rest share. They know nothing of it."""
