"""The report of a study: tables, figures, and the files that hold them."""
