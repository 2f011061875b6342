"""Turning texts, images and audio into arrays, and a model's outputs into answers.

An export takes copies of these files along, so they import nothing else from this package.
"""
