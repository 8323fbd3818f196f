"""Bounded histories of events: files, and ranges of topics."""
