"""The ledger as a file: Markdown, a list, a table or a JSON task list."""
