"""What any layer may use: warnings, sizes, optional imports, progress. It uses no other package."""
