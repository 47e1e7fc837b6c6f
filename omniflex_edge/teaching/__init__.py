"""Learning from unlabelled pictures: a large model labels them, and the small one learns that."""
