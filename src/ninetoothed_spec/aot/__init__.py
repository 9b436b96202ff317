"""Ahead-of-time builds: variants chosen without a call, and a C++ dispatcher for them."""
