"""What a tool and one call of it are: options, identity, and what is stored of each."""
