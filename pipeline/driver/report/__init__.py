"""Results for people to read: terminal tables, CSV, Markdown and the HTML page."""
