"""Moves rows between databases and file stores. Importing a module here loads Arrow."""
