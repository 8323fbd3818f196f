"""Python values and tables to the columns that the compiled loop reads."""
