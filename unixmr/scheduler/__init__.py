"""Which task runs where. Events in, instructions out; no clock, thread or I/O."""
