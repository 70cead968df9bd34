"""A placement service for VM, container and GPU clouds."""

__version__ = "1.0.0"
