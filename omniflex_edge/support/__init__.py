"""What any part may need: errors, units, files, progress and versioned documents."""
