"""The paper's study and its analyses."""
