"""What differs between releases and backends of Triton and PyTorch.

A vendor's fork may have any version number, so these modules look for the thing itself.
"""
