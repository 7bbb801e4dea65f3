"""What each kind of plugin must, and may, supply."""
