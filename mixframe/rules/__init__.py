"""What is exact in a table: its rules, the search for them, and the parser of those that users declare."""
