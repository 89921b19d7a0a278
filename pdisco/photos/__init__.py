"""The photo application: reading people's files and folders, and measuring parts in them."""
