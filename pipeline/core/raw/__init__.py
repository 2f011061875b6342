"""From texts, images and audio to arrays. Exports take copies of these files along, so they import only each other."""
