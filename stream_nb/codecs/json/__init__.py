"""JSON messages to and from columns."""
