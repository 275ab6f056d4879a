"""Matrices with dense and sparse columns, and their conditioning."""
