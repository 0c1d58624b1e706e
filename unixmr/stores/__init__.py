"""The master's side of S3 stores and web servers: listing, and signing for hosts."""
