"""Admission: the gateway plans each motion here, and checks its whole path before control sees it."""
