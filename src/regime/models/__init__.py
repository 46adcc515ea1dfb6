"""Calling a model, for studies, judges and the gateway alike. It needs only the slim install."""
