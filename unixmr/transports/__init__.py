"""Ways to start a worker on a host and get a two-way pipe to it."""
