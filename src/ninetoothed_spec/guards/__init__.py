"""Facts about a call: inferring them, reasoning under them, and checking them."""
