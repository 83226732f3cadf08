"""The way to a server: finding one, starting one, and calling it over gRPC."""
