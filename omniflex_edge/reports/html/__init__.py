"""Reports as self-contained pages: no scripts, and nothing fetched from anywhere."""
