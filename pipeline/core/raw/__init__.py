"""Turning texts, images and audio into arrays.

An export takes copies of these files along, so they import nothing else from this package.
"""
