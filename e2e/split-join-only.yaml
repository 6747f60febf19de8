# Only the API server's port is forwarded. The workers join, and the run fails with api-endpoint-unroutable.
name: split-join-only
topology: split
exposure: join-only
