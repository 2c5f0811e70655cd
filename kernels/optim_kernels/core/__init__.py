"""Compiling, the cache, raw memory, the thread team and vectors."""
