"""The life cycle of alerts, the conditions that open and resolve them, and the verdict."""
