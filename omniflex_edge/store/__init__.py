"""What is kept on disk: runs, their checkpoints, and bundles."""
