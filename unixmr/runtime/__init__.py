"""All that travels to hosts, and nothing else. It needs only the standard library of Python 3.9."""
