"""Drives a job: connects the scheduler to real hosts, input and output."""
