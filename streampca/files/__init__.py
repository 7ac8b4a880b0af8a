"""Readers and writers of tables, arrays and JSON lines."""
