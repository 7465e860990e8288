"""Appliances and their tariff, through Home Assistant."""
