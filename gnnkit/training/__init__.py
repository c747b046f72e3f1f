"""Training loops behind the command line. Nothing here is public."""
