"""Clients of model APIs, behind one neutral set of messages and events."""
