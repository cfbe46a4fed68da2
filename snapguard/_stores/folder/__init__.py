"""The store in a local folder, with one SQLite database for each run."""
