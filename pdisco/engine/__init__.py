"""What makes a run quick and safe. Start at `training`, which drives `pdisco.loop`."""
