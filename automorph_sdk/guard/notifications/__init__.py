"""Telling people and programs what the guard has seen."""
