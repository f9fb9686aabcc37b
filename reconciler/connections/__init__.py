"""What databases and file stores both need in order to open: settings with their secrets, and drivers."""
