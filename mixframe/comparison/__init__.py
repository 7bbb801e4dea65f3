"""What differs between two tables beyond chance, in words."""
