"""Messages whose schemas are in a registry. A format's library is imported on its first use."""
