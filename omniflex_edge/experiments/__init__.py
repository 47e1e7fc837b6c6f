"""The paper's study and its analyses, and the executor that runs their jobs."""
